"""Scores, from plain values."""
