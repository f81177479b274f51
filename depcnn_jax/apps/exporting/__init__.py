"""A trained model as a package that runs on ONNX Runtime, without JAX."""
