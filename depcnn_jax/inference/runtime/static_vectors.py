"""An export's table of word vectors."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from depcnn_jax.inputs.embedders.static import StaticEmbedder

STATIC_TABLE = "vectors.sqlite"


class QuantizedStaticVectors(StaticEmbedder):
    """Each vector is stored as its scale in float32, and then its levels in int8."""

    def _decoded(self, stored: bytes) -> Float[np.ndarray, " dim"]:
        return np.frombuffer(stored, "<f4", 1) * np.frombuffer(stored, np.int8, offset=4)


def open_static(folder: Path, int8: bool) -> StaticEmbedder:
    return (QuantizedStaticVectors if int8 else StaticEmbedder)(folder / STATIC_TABLE)
