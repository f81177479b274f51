"""Syntax-aware convolutional sentence models in JAX: depCNN and TBCNN.

`__init__.pyi` lists the public names, for type checkers and for the loader here. Each is imported
on first use, so that `--help` is quick.
"""

import lazy_loader

from depcnn_jax.support import gpus as _gpus

_gpus.use_native_adds()
_gpus.skip_cuda_checks_without_a_gpu()
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
