"""A text that may raise several topics is read whole and in excerpts, and gets the labels of all.

Read only whole, each topic would be diluted by the others, and often none would be found.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Self

import numpy as np
from jaxtyping import Int

from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.excerpts import Excerpt, excerpts
from depcnn_jax.tasks.decoding import Decoder, Logits, SetDecoder


@dataclasses.dataclass(frozen=True)
class Readings:
    """What the components read of some examples.

    Attributes:
        texts: Each example whole, followed by any excerpts of it.
        bounds: Where each example's readings begin, and at last their number.
        first_nodes: The place of each reading's first node in its example.
    """

    texts: Texts
    bounds: Int[np.ndarray, " examples+1"]
    first_nodes: Int[np.ndarray, " readings"]

    @classmethod
    def of(cls, task: Decoder, texts: Texts) -> Self:
        if isinstance(task, SetDecoder) and (size := task.excerpt_size):
            parts = [[Excerpt(tree, 0), *excerpts(tree, *size)] for [tree] in texts.trees]
            if len(flat := [part for some in parts for part in some]) > len(texts):
                return cls(
                    Texts([(part.tree,) for part in flat], texts.preprocessor),
                    np.cumsum([0, *map(len, parts)]),
                    np.array([part.start for part in flat]),
                )
        return cls(texts, np.arange(len(texts) + 1), np.zeros(len(texts), int))

    @property
    def has_excerpts(self) -> bool:
        return len(self.texts) >= len(self.bounds)

    def by_example(self, logits: Logits) -> Logits:
        """Gives each example the largest logit that any of its readings has for each label."""
        return np.maximum.reduceat(logits, self.bounds[:-1]) if self.has_excerpts else logits

    def deciding(self, task: SetDecoder, logits: Logits) -> Iterator[Int[np.ndarray, " some"]]:
        """Yields for each example the readings that gave its labels, or else its likeliest."""
        is_given = task.probabilities(self.by_example(logits)) >= task.thresholds
        for labels, (first, end) in zip(is_given, itertools.pairwise(self.bounds), strict=True):
            own = logits[first:end]
            yield first + np.unique(own.argmax(0)[labels if labels.any() else own.max(0).argmax()])
