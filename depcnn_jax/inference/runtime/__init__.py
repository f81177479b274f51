"""What an export runs beside the shared prediction code. It must not import JAX."""
