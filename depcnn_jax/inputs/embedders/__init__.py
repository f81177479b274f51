"""Sources of word vectors. `catalog.py` finds one by its name."""
