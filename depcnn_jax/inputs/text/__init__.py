"""Strings and their trees: formats, normalising, typos and copies."""
