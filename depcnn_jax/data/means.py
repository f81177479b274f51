"""A text as the mean of its word vectors."""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from depcnn_jax.data.batch import Corpus


def mean_vectors(corpus: Corpus) -> Float[np.ndarray, "texts dim"]:
    """Returns each text's mean word vector at unit length, or zeros if it has no words."""
    counts = np.ones(len(corpus.vector_rows), np.float32), corpus.vector_rows, corpus.bounds
    return unit_rows(sparse.csr_array(counts, (len(corpus), len(corpus.vectors))) @ corpus.vectors)


def unit_rows(rows: Float[np.ndarray, "*rows dim"]) -> Float[np.ndarray, "*rows dim"]:
    norms = np.linalg.norm(rows, axis=-1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)
