"""Training, dev and test parts: given, held out, or by cross-validation."""

import heapq
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from depcnn_jax.data.examples import Example, link_texts
from depcnn_jax.errors import UserError

log = logging.getLogger(__name__)

UNITS = ("row", "query", "component")
_HOLD_OUT = 10  # One example in this many.


class Splits(NamedTuple):
    """The three parts. One that is empty has yet to be taken from `train`."""

    train: Sequence[Example]
    dev: Sequence[Example]
    test: Sequence[Example]


def fill_splits(
    given: Splits, seed: int, folds: int = 0, fold: int = 0, unit: str = "row"
) -> Splits:
    """Takes the missing parts from the training data: a fold or a tenth as test, a tenth as dev."""

    def take(examples: Sequence[Example], folds: int, fold: int) -> list[list[Example]]:
        taken = assign_folds(examples, folds, seed, unit) == fold
        return [list(itertools.compress(examples, mask)) for mask in (~taken, taken)]

    train, dev, test = given
    if not test:
        train, test = take(train, folds or _HOLD_OUT, fold)
    if not dev:
        train, dev = take(train, _HOLD_OUT, 0)
    return Splits(train, dev, test)


def assign_folds(
    examples: Sequence[Example], folds: int, seed: int, unit: str = "row"
) -> Int[np.ndarray, " examples"]:
    """Deals the units into folds at random, with sizes and classes spread evenly."""
    _, firsts, units, sizes = np.unique(_units(examples, unit), True, True, True)
    if len(sizes) < folds:
        what = "rows" if unit == "row" else f"groups of rows by {unit} ({len(sizes)})"
        raise UserError(
            f"{examples[0].source} has too few {what} to hold out one in {folds}; "
            "add rows, or give data.dev and data.test"
        )
    if sizes.max() > 2 * len(examples) / folds:
        message = "One %s holds %d of the %d rows, so the parts are of uneven sizes"
        log.warning(message, unit, sizes.max(), len(examples))

    labels = np.array([examples[first].label.casefold() for first in firsts])
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.lexsort((labels[order], -sizes[order]))]
    # Ties go to the last fold, so that fold 0, the one held out, has its share rounded down.
    emptiest = sorted((0, -fold) for fold in range(folds))
    assigned = np.empty(len(sizes), int)
    for chosen, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        filled, negated = emptiest[0]
        assigned[chosen] = -negated
        heapq.heapreplace(emptiest, (filled + size, negated))
    return assigned[units]


def _units(examples: Sequence[Example], unit: str) -> Int[np.ndarray, " examples"]:
    """Gives the same number to examples that must stay together."""
    if unit == "row":
        return np.arange(len(examples))
    return link_texts(examples, [unit == "component"] * len(examples))[:, 0]
