"""Parse trees, and their padded arrays. This is the bottom of the core, and needs only NumPy."""
