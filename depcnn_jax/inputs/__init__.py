"""From users' files to a network's inputs: tables, parsers, vectors, splits and benchmarks."""
