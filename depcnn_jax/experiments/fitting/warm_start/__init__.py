"""What `init_from` does: `inheritance.py` settles the settings, and `starts.py` the fitting."""
