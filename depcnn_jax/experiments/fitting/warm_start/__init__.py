"""All that `init_from` does. The rest of `fitting/` knows it only through `starts.py`."""
