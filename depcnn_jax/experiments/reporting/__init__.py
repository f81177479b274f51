"""HTML pages, from plain values."""
