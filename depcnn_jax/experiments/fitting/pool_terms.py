"""Bounds what a pool adds to a model's words and n-grams.

Of the terms that no labelled row has, only the commonest are kept. One that a single row has is
never kept, not even as a hash. The two texts of a pair often share a name, and count as one row.
"""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int
from numpy.typing import ArrayLike

from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.linear.bags import Bag
from depcnn_jax.inference.linear.features import Bags, Examples, Features, as_seen
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.support.terms import HASHED
from depcnn_jax.trees.tree import Tree

MOST_WORDS = 3000
MOST_TERMS = 15_000  # Of each bag.


def bounded_vocabulary(vocabulary: Vocabulary, labelled: Examples, taught: Examples) -> Vocabulary:
    def ids(examples: Examples) -> Int[np.ndarray, " uses"]:
        words = [[word for tree in trees for word in tree.words if word] for trees in examples]
        spellings = vocabulary.embedder.spell([*itertools.chain(*words)])
        return _once_a_row(vocabulary.ids(spellings), [*map(len, words)])

    if not taught:
        return vocabulary
    is_kept = _kept(vocabulary.words, np.append(ids(labelled), 0), ids(taught), MOST_WORDS)
    return dataclasses.replace(vocabulary, words=(*itertools.compress(vocabulary.words, is_kept),))


def bounded_features(fit: Callable[[Texts], Features], rows: Part) -> Features:
    """Fits features to the rows. Only bags gain terms from a pool, and only its commonest."""
    features = fit(rows.labelled.texts)
    if not (isinstance(features, Bags) and rows.has_taught_rows):
        return features
    features = fit(rows.texts)
    assert isinstance(features, Bags)
    by_source: dict[bool, list[Tree]] = {False: [], True: []}
    for example, trees in zip(rows.examples, as_seen(rows.texts, rows.texts.trees), strict=True):
        by_source[example.by_teacher] += trees

    def bounded(bag: Bag) -> Bag:
        labelled, taught = bag(by_source[False]).indices, bag(by_source[True])
        lengths = taught.lengths.reshape(-1, rows.texts.preprocessor.texts).sum(1)
        is_kept = _kept(bag.terms, labelled, _once_a_row(taught.indices, lengths), MOST_TERMS)
        idf = bag.idf and [*itertools.compress(bag.idf, is_kept)]
        return dataclasses.replace(bag, terms=[*itertools.compress(bag.terms, is_kept)], idf=idf)

    bags = [dataclasses.asdict(bounded(Bag(**bag))) for bag in features.bags]
    return dataclasses.replace(features, bags=bags)


def _once_a_row(ids: Int[np.ndarray, " uses"], lengths: ArrayLike) -> Int[np.ndarray, " fewer"]:
    """Takes the repeats out of each row's ids. The rows follow one another."""
    return np.concatenate([*map(np.unique, np.split(ids, np.cumsum(lengths)))])


def _kept(
    terms: Sequence[str],
    in_labelled: Int[np.ndarray, " uses"],
    in_taught: Int[np.ndarray, " other_uses"],
    most: int,
) -> Bool[np.ndarray, " terms"]:
    """Marks the labelled rows' terms, and the `most` others that the most taught rows have."""
    is_kept = np.bincount(in_labelled, minlength=len(terms)) > 0
    is_rare = np.array([term.startswith(HASHED) for term in terms], bool)
    counts = np.bincount(in_taught, minlength=len(terms)) * ~(is_kept | is_rare)
    commonest = np.argsort(-counts, kind="stable")[:most]
    is_kept[commonest[counts[commonest] > 1]] = True
    return is_kept
