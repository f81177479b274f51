"""Why a model predicts what it does, as values and as a page."""
