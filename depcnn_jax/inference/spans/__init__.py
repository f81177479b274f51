"""Which spans of a new text a model is asked about, and how its results name them."""
