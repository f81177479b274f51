"""Comparisons: a grid of configs, its runs over seeds and folds, and the tests between them."""
