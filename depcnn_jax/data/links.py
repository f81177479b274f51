"""Which texts are the same, and which are joined through pairs."""

from collections.abc import Iterable, Sequence

import numpy as np
import scipy.sparse
from jaxtyping import Int

from depcnn_jax.text.example import Example, folded


def number_texts(strings: Iterable[str]) -> Int[np.ndarray, " texts"]:
    """Numbers the distinct texts in the order in which they first appear."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(string, len(numbers)) for string in strings), int)


def link_texts(
    examples: Sequence[Example], linking: Sequence[bool]
) -> Int[np.ndarray, "examples texts"]:
    """Numbers each example's texts, alike if they are repeats or joined through linking pairs."""
    texts = number_texts(folded(text) for example in examples for text in example.texts)
    texts = texts.reshape(len(examples), -1)
    links = texts[np.array(linking)]
    edges = (np.ones(len(links)), (links[:, 0], links[:, -1]))
    graph = scipy.sparse.coo_array(edges, shape=(texts.max() + 1,) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][texts]
