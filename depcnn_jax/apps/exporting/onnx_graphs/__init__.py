"""Translates a JAX function into an ONNX graph. Nothing here knows of our models."""
