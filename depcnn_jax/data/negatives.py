"""Unrelated pairs as training examples."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from depcnn_jax.data.links import link_texts
from depcnn_jax.text.example import Example


def with_random_negatives(pairs: Sequence[Example], rate: float, seed: int) -> list[Example]:
    """Adds about `rate` pairs with the label 0 for each given one, from texts drawn at random.

    People label pairs that look alike, so a model that saw only those can give any score to two
    texts that have nothing in common. Texts that a chain of labels 1 joins are never paired.
    """
    groups = link_texts(pairs, [pair.label == "1" for pair in pairs])
    draws = np.random.default_rng(seed).integers(len(pairs), size=(round(rate * len(pairs)), 2))
    unrelated = draws[groups[draws[:, 0], 0] != groups[draws[:, 1], 1]]
    negatives = (
        dataclasses.replace(pairs[a], texts=(pairs[a].texts[0], pairs[b].texts[1]), label="0")
        for a, b in unrelated.tolist()
    )
    return [*pairs, *negatives]
