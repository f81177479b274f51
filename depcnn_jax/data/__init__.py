"""From files and benchmarks to packed batches."""
