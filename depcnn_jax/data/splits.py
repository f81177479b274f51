"""Training, dev and test parts: given, held out, or by cross-validation."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from depcnn_jax.data.examples import Example
from depcnn_jax.errors import UserError

_HOLD_OUT = 10  # One example in this many.


class Splits(NamedTuple):
    """The three parts. One that is empty has yet to be taken from `train`."""

    train: Sequence[Example]
    dev: Sequence[Example]
    test: Sequence[Example]


def assign_folds(
    examples: Sequence[Example], folds: int, seed: int
) -> Int[np.ndarray, " examples"]:
    """Gives each example a fold at random, with every class spread evenly."""
    shuffled = np.random.default_rng(seed).permutation(len(examples))
    labels = np.array([example.label.casefold() for example in examples])
    assigned = np.empty(len(examples), int)
    assigned[shuffled[np.argsort(labels[shuffled], kind="stable")]] = np.arange(len(examples))
    # Counted from the end, so that fold 0, the one held out, has its share rounded down.
    return (folds - 1 - assigned) % folds


def fill_splits(given: Splits, seed: int, folds: int = 0, fold: int = 0) -> Splits:
    """Takes the missing parts from the training data: a fold or a tenth as test, a tenth as dev."""
    train, dev, test = given
    if not test:
        train, test = _take(train, folds or _HOLD_OUT, fold, seed)
    if not dev:
        train, dev = _take(train, _HOLD_OUT, 0, seed)
    return Splits(train, dev, test)


def _take(
    examples: Sequence[Example], folds: int, fold: int, seed: int
) -> tuple[list[Example], list[Example]]:
    if len(examples) < folds:
        raise UserError(
            f"{examples[0].source} has too few rows to hold out one in {folds}; "
            "add rows, or give data.dev and data.test"
        )
    taken = assign_folds(examples, folds, seed) == fold
    return list(itertools.compress(examples, ~taken)), list(itertools.compress(examples, taken))
