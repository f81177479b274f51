"""What a trained model is a weighted sum of."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, PyTree

from depcnn_jax.inputs.preprocessor import Texts

_CALLS_AHEAD = 3


class FeatureBatch(NamedTuple):
    """What `forward` takes, and how many of the rows that it returns are not padding."""

    features: PyTree
    rows: int


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Component:
    """Gives logits in two steps: featurizing on the host, and a pure forward function.

    Attributes:
        name: What it is called in `metrics.json` and in the model's folder.
        weight: What the model scales its logits by.
    """

    name: str
    weight: float = 1.0

    @property
    def params(self) -> PyTree:
        """All the numbers that it has learnt."""
        raise NotImplementedError

    def featurize(self, texts: Texts) -> Iterable[FeatureBatch]:
        """Turns one or more parsed examples into batches of arrays, in order and with no JAX."""
        raise NotImplementedError

    def forward(self, params: PyTree, features: PyTree) -> Float[Array, "rows outputs"]:
        """Returns a batch's logits, before `weight`. It is pure, and JAX can trace it."""
        raise NotImplementedError

    def parameter_counts(self) -> dict[str, int]:
        """Counts the weights of the `model`, and apart from those any trained `word_vectors`."""
        raise NotImplementedError

    @property
    def is_explainable(self) -> bool:
        """Whether its logits can be divided among the words."""
        return True

    def with_weight(self, weight: float) -> Self:
        return dataclasses.replace(self, weight=weight)

    def start(self, batches: Iterable[FeatureBatch]) -> Iterator[Float[np.ndarray, "rows outputs"]]:
        """Starts `forward` on the first batches, and yields each one's logits when asked."""
        return prefetched((self.forward(self.params, features), rows) for features, rows in batches)


def prefetched(calls: Iterator[tuple[Any, int]]) -> Iterator[np.ndarray]:
    """Keeps a few calls running, and yields the rows of each output that are not padding.

    A compiled call returns at once, so later batches are packed while earlier ones run.
    """
    running = collections.deque(itertools.islice(calls, _CALLS_AHEAD))

    def finished() -> Iterator[np.ndarray]:
        while running:
            output, rows = running.popleft()
            running.extend(itertools.islice(calls, 1))
            yield np.asarray(output)[:rows]

    return finished()
