"""A safe release: a promised error rate, and a gate between two models."""
