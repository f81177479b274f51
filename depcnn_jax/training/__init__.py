"""One step and one loop for every model, and the run around them."""
