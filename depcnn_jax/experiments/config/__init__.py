"""The flat config, which only entry points read: recipes, loading, and checks."""
