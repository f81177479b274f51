"""Better labels: which are likely to be wrong, and which rows to label next."""
