"""Users' tables in, and results out."""
