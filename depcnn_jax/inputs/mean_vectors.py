"""A text as the mean of its word vectors."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from depcnn_jax.support.sparse import SparseRows

if TYPE_CHECKING:
    from depcnn_jax.trees.corpus import Corpus


def mean_vectors(corpus: "Corpus") -> Float[np.ndarray, "texts dim"]:
    """Returns each text's mean word vector at unit length, or zeros if it has no words."""
    ones = np.ones(len(corpus.vector_rows), np.float32)
    counts = SparseRows(ones, corpus.vector_rows, corpus.bounds, len(corpus.vectors))
    return unit_rows(counts @ corpus.vectors)


def unit_rows(rows: Float[np.ndarray, "*rows dim"]) -> Float[np.ndarray, "*rows dim"]:
    norms = np.sqrt((rows * rows).sum(-1, keepdims=True))
    return rows / np.where(norms > 0, norms, 1)
