"""The public benchmarks: their source files, and their TensorFlow Datasets builders."""
