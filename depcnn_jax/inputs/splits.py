"""Training, dev and test parts: given, held out, or by cross-validation."""

import dataclasses
import functools
import heapq
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Bool, Int

from depcnn_jax.inputs.example import Example, folded
from depcnn_jax.inputs.fingerprints import LearntRows, fingerprints, text_key
from depcnn_jax.inputs.labels import label_key
from depcnn_jax.inputs.text.marks import unmarked
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

UNITS = ("row", "text", "component")
ASSIGNMENTS = ("dealt", "hashed")
HOLD_OUT = 10  # One example in this many.

Key = tuple[str, ...]  # An example's texts, spelt so that repeats are equal.


class Splits(NamedTuple):
    """The three parts. One that is empty has yet to be taken from `train`."""

    train: Sequence[Example]
    dev: Sequence[Example]
    test: Sequence[Example]


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Divides examples into parts. A row that is `train_only` stays in training, with its copies.

    Whatever the `unit`, the rows of one `group` stay together, as do those that mark one sentence.

    Attributes:
        seed: Fixes the division.
        unit: One of `UNITS`: what must stay together.
        stratified: Whether labels are classes, which are spread evenly over the parts.
        assignment: `dealt` is a stratified shuffle of the rows. With `hashed`, a row's part
            follows from its text, so it stays there when the file is sorted, mended or extended.
        exact_labels: Whether each spelling of a label is a class of its own.
    """

    seed: int
    unit: str = "row"
    stratified: bool = True
    assignment: str = "dealt"
    exact_labels: bool = False

    def fill(self, given: Splits, folds: int = 0, fold: int = 0) -> Splits:
        """Takes the missing parts from train: a fold or a tenth as test, and a tenth as dev."""
        train, dev, test = given
        if folds:
            train, test = _divide(train, self.assign_folds(train, folds) == fold)
        elif not test:
            train, test = self.hold_out(train, "test")
        return self.with_dev(Splits(train, dev, test))

    def with_dev(self, given: Splits) -> Splits:
        if given.dev:
            return given
        train, dev = self.hold_out(given.train, "dev")
        return Splits(train, dev, given.test)

    def hold_out(self, examples: Sequence[Example], part: str = "test") -> list[list[Example]]:
        """Returns the rest and about a tenth, or no row if every class needs all that it has."""
        groups = self._groups(examples)
        if self.assignment == "hashed":
            candidates = groups.lowest_hashes(f"{self.seed} {part}")
        else:
            candidates = groups.shuffled_tenths(self.seed)
        for taken in candidates:
            if (spared := groups.keeping_every_class(taken)).any():
                return _divide(examples, spared)
        return [list(examples), []]

    def hold_out_all(self, examples: Sequence[Example]) -> list[list[Example]]:
        """Returns the rows that must stay in training, and all the others."""
        groups = self._groups(examples)
        return _divide(examples, groups.keeping_every_class(groups.is_free))

    def assign_folds(self, examples: Sequence[Example], folds: int) -> Int[np.ndarray, " examples"]:
        """Gives each example its fold in cross-validation, or -1 if it stays in training."""
        groups = self._groups(examples)
        if (count := len(np.unique(groups.units[groups.is_free]))) < folds:
            unit = self.unit + " and data.group_column" * any(e.group for e in examples)
            raise UserError(
                f"{examples[0].source} has too few rows for {folds} folds, since those that can be "
                f"held out make {count} groups by {unit}; add rows, or lower data.folds"
            )
        return groups.shuffled(folds, self.seed)

    def _groups(self, examples: Sequence[Example]) -> "_Groups":
        is_hashed = self.assignment == "hashed"
        sentences = [tuple(map(unmarked, example.texts)) for example in examples]
        keys = [tuple(map(text_key if is_hashed else folded, texts)) for texts in sentences]
        labels = [
            label_key(str(example.label), self.exact_labels) if self.stratified else ""
            for example in examples
        ]
        class_names, strata = np.unique(np.array(labels, object), return_inverse=True)
        is_marked = any(e.texts != texts for e, texts in zip(examples, sentences, strict=True))
        unit = "text" if is_marked and self.unit == "row" else self.unit
        units = join_groups(_units(keys, unit), examples)

        names: list[str] = []
        if is_hashed:  # Each unit goes by its first group or key in sorted order, not by its place.
            by_unit: dict[int, str] = {}
            groups = [example.group for example in examples]
            for row in sorted(
                range(len(keys)), key=lambda n: (not groups[n], groups[n], keys[n], labels[n])
            ):
                name = " ".join(keys[row]) if unit == "row" else keys[row][0]
                by_unit.setdefault(int(units[row]), groups[row] or name)
            names = list(by_unit.values())
            units = np.argsort(list(by_unit))[units]
        is_free = ~np.isin(units, units[[example.train_only for example in examples]])
        return _Groups(units, strata, is_free, names, list(class_names))


@dataclasses.dataclass(frozen=True)
class _Groups:
    """For each row, the unit that it stays with, its class, and whether it may be held out.

    Attributes:
        names: For hashing, the text that each unit goes by. Otherwise it is empty.
    """

    units: Int[np.ndarray, " examples"]
    strata: Int[np.ndarray, " examples"]
    is_free: Bool[np.ndarray, " examples"]
    names: Sequence[str]
    class_names: Sequence[str]

    def keeping_every_class(self, taken: Bool[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
        """Puts back the units of any class that would be left with no row."""
        is_lost_class = ~np.isin(self.strata, self.strata[~taken])
        return taken & ~np.isin(self.units, self.units[is_lost_class])

    def shuffled(self, folds: int, seed: int) -> Int[np.ndarray, " examples"]:
        strata = self._unit_strata[self.units] if self.names else self.strata
        free_units = np.unique(self.units[self.is_free], return_inverse=True)[1]
        assigned = np.full(len(self.units), -1)
        assigned[self.is_free] = stratified_folds(free_units, strata[self.is_free], folds, seed)
        return assigned

    def shuffled_tenths(self, seed: int) -> Iterator[Bool[np.ndarray, " examples"]]:
        """Yields each of ten folds, as the rows to hold out."""
        if folds := min(HOLD_OUT, len(np.unique(self.units[self.is_free]))):
            assigned = self.shuffled(folds, seed)
            yield from (assigned == fold for fold in range(folds))

    def lowest_hashes(self, salt: str) -> Iterator[Bool[np.ndarray, " examples"]]:
        """Yields the tenth of each class's units with the lowest hashes, and then single units."""
        sizes, order = (
            np.bincount(self.units),
            np.argsort(fingerprints(self.names, salt), kind="stable"),
        )
        is_free = np.bincount(self.units, self.is_free) > 0
        is_small = sizes <= max(len(self.units) / HOLD_OUT, sizes.min())
        # Each class rounds its tenth in a way of its own, so that the whole comes to a tenth.
        roundings = fingerprints(self.class_names, salt) / 2.0**64

        is_taken = np.zeros(len(sizes), bool)
        for stratum, rounding in enumerate(roundings):
            ranked = order[(self._unit_strata[order] == stratum) & is_small[order]]
            # Rows that an earlier model held out stay so, and the free ones give a tenth at least.
            for units in (ranked, ranked[is_free[ranked]]):
                is_taken[units[: int(len(units) / HOLD_OUT + rounding)]] = True
        yield (is_taken & is_free)[self.units]
        can_spare = np.bincount(self.strata)[self._unit_strata] > sizes
        yield from (self.units == unit for unit in order[(is_free & can_spare)[order]])

    @functools.cached_property
    def _unit_strata(self) -> Int[np.ndarray, " units"]:
        """A unit with several classes counts as the first of them."""
        strata = np.full(self.units.max() + 1, self.strata.max())
        np.minimum.at(strata, self.units, self.strata)
        return strata


def without_learnt_rows(
    given: Splits,
    inherited: LearntRows,
    drops_repeats: bool,
    by_query: bool = False,
    whole_test: bool = False,
    source: str = "init_from",
) -> Splits:
    """Keeps what a model has learnt, or will learn, out of the parts that it is scored on.

    Args:
        inherited: What the model of `init_from` and its ancestors have learnt.
        drops_repeats: Whether rows of given parts that training has too are left out. A benchmark's
            published parts stay whole.
        by_query: Whether a query's candidates are left out together, as ranking needs.
        whole_test: Whether a given test part keeps every row all the same.
        source: What messages call the model that has learnt the `inherited` rows.
    """
    is_learnt = inherited.has(given.train)
    train = [
        dataclasses.replace(example, train_only=True) if learnt else example
        for example, learnt in zip(given.train, is_learnt, strict=True)
    ]
    if is_learnt.any():
        log.info("Rows that %s has learnt, which stay in training: %d", source, is_learnt.sum())
    if not (given.dev or given.test):
        return Splits(train, [], [])

    def without(rows: Sequence[Example], known: LearntRows, why: str) -> Sequence[Example]:
        kept, repeats = _divide(rows, known.has(rows, by_query))
        if repeats:
            log.warning("%s: left out %d rows, as %s", repeats[0].source, len(repeats), why)
        if repeats and not kept:
            log.warning("That is all its rows, so a part of the training file takes its place")
        return kept

    in_train = LearntRows().extended(train if drops_repeats else ())

    def unlearnt(rows: Sequence[Example]) -> Sequence[Example]:
        rows = without(rows, inherited, f"{source} has learnt them")
        return without(rows, in_train, "training has them too")

    dev, test = unlearnt(given.dev), given.test if whole_test else unlearnt(given.test)
    if drops_repeats:
        dev = without(dev, LearntRows().extended(test), "test has them, and must choose nothing")
    return Splits(train, dev, test)


def stratified_folds(
    units: Int[np.ndarray, " examples"], labels: Int[np.ndarray, " examples"], folds: int, seed: int
) -> Int[np.ndarray, " examples"]:
    """Assigns the units to folds by a stratified shuffle, with sizes spread evenly."""
    _, firsts, sizes = np.unique(units, return_index=True, return_counts=True)
    if sizes.max() > 2 * len(units) / folds:
        message = "%d of the %d rows must stay together, so the parts are of uneven sizes"
        log.warning(message, sizes.max(), len(units))

    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.lexsort((labels[firsts][order], -sizes[order]))]
    # Ties go to the last fold, so that fold 0, the one held out, has its size rounded down.
    emptiest = sorted((0, -fold) for fold in range(folds))
    assigned = np.empty(len(sizes), int)
    for chosen, size in zip(order.tolist(), sizes[order].tolist(), strict=True):
        filled, negated = emptiest[0]
        assigned[chosen] = -negated
        heapq.heapreplace(emptiest, (filled + size, negated))
    return assigned[units]


def number_texts(strings: Iterable[str]) -> Int[np.ndarray, " texts"]:
    """Numbers the distinct texts in the order in which they first appear."""
    numbers: dict[str, int] = {}
    return np.fromiter((numbers.setdefault(string, len(numbers)) for string in strings), int)


def copy_groups(examples: Sequence[Example]) -> Int[np.ndarray, " examples"]:
    """Numbers the examples from 0, alike for copies of a text and for pairs with one first text."""
    return _units([tuple(map(text_key, example.texts)) for example in examples], "text")


def clusters(examples: Sequence[Example]) -> Int[np.ndarray, " examples"]:
    """Numbers the examples from 0, alike if they err together: by copy, sentence or `group`."""
    keys = [tuple(text_key(unmarked(text)) for text in example.texts) for example in examples]
    return join_groups(_units(keys, "text"), examples)


def cluster_ids(examples: Sequence[Example]) -> list[int]:
    """Gives the rows of one sentence or `group` one hash, which no other fold gives to others."""
    keys = [text_key(unmarked(example.text)) for example in examples]
    units = join_groups(number_texts(keys), examples)
    return fingerprints(keys)[np.unique(units, return_index=True)[1][units]].tolist()


def join_groups(
    units: Int[np.ndarray, " examples"], examples: Sequence[Example]
) -> Int[np.ndarray, " examples"]:
    """Numbers the examples from 0, alike if they share a unit or a `group`, even through others."""
    if not any(example.group for example in examples):
        return units
    pairs = zip(units.tolist(), examples, strict=True)
    keys = [(f"unit {unit}", f"group {example.group}") for unit, example in pairs]
    linked = link_texts(keys, [bool(example.group) for example in examples])
    return np.unique(linked[:, 0], return_inverse=True)[1]


def link_texts(keys: Sequence[Key], linking: Sequence[bool]) -> Int[np.ndarray, "examples texts"]:
    """Numbers each example's texts, alike if they are repeats or joined through linking pairs."""
    texts = number_texts(text for key in keys for text in key).reshape(len(keys), -1)
    links = texts[np.array(linking)]
    edges = (np.ones(len(links)), (links[:, 0], links[:, -1]))
    graph = scipy.sparse.coo_array(edges, shape=(texts.max() + 1,) * 2)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1][texts]


def _units(keys: Sequence[Key], unit: str) -> Int[np.ndarray, " examples"]:
    """Numbers the examples from 0, alike where they must stay together."""
    if unit == "row":
        return np.arange(len(keys))
    linking = [True] * len(keys)
    if unit == "text":  # A pair that also comes the other way round is a repeat.
        known = set(keys)
        linking = [key[::-1] in known for key in keys]
    return np.unique(link_texts(keys, linking)[:, 0], return_inverse=True)[1]


def _divide(
    examples: Sequence[Example], taken: Bool[np.ndarray, " examples"]
) -> list[list[Example]]:
    return [list(itertools.compress(examples, mask)) for mask in (~taken, taken)]
