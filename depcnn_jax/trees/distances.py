"""Distances in a forest from marked nodes, in NumPy or in JAX.

A corpus takes them once, on the host, and `ops/distance.py` has them as public ops.
"""

import dataclasses
from typing import Any

import numpy as np

from depcnn_jax.trees.corpus import Corpus, count_within
from depcnn_jax.trees.tree import SPAN_FEATURES

OFFSETS = tuple(f"{span}_offset" for span in SPAN_FEATURES)
DISTANCES = tuple(f"{span}_distance" for span in SPAN_FEATURES)
PATH_DISTANCE = "path_distance"

_FAR = 2**29  # Twice this still fits into int32.

Nodes = Any  # An array of NumPy or of JAX, with an entry for each node.


class Forest:
    """Texts in one row of nodes. The roots of a text all hang from one node that is added.

    Args:
        xp: `numpy` or `jax.numpy`.
        parents: Each node's head as a place in the row, or -1 for a root or padding.
        segments: Each node's text, or -1 for padding.
        height: A depth that no node exceeds.
    """

    def __init__(self, xp: Any, parents: Nodes, segments: Nodes, texts: int, height: int) -> None:
        self._xp, self._nodes = xp, len(parents)
        added = xp.arange(texts + 1)  # Padding hangs from the last.
        self._is_real = segments >= 0
        segments = xp.where(self._is_real, segments, texts)
        self._segments = xp.concatenate([segments, added])
        heads = xp.where(parents < 0, self._nodes + segments, parents)
        ancestors = xp.concatenate([heads, self._nodes + added])
        steps = (xp.arange(len(ancestors)) < self._nodes).astype(np.int32)
        # Each jump goes twice as far up as the one before, so a chain needs log2(height) of them.
        self._jumps = [(ancestors, steps)]
        for _ in range(height.bit_length() - 1):
            ancestors, steps = ancestors[ancestors], steps + steps[ancestors]
            self._jumps.append((ancestors, steps))

    def distances(self, marked: Nodes) -> Nodes:
        """Counts the edges to the text's nearest marked node, or gives -1 if there is none."""
        return self._of_words(self._spread(self._with_added(marked)))

    def path_distances(self, span1: Nodes, span2: Nodes) -> Nodes:
        """Counts the edges to either span, or to any shortest path between the two."""
        span1, span2 = self._with_added(span1), self._with_added(span2)
        lengths = self._spread(span1) + self._spread(span2)  # Of the best path through each node.
        shortest = _lowered(self._xp.full_like(lengths, _FAR), self._segments, lengths)
        on_path = (lengths == shortest[self._segments]) & (lengths < _FAR)
        return self._of_words(self._spread(on_path | span1 | span2))

    def _spread(self, marked: Nodes) -> Nodes:
        """A path goes up and then down, so the distances are passed on in that order."""
        distances = self._xp.where(marked, 0, _FAR).astype(np.int32)
        for ancestors, steps in self._jumps:
            distances = _lowered(distances, ancestors, distances + steps)
        for ancestors, steps in self._jumps:
            distances = self._xp.minimum(distances, distances[ancestors] + steps)
        return distances

    def _with_added(self, marked: Nodes) -> Nodes:
        return self._xp.pad((marked != 0) & self._is_real, (0, len(self._segments) - self._nodes))

    def _of_words(self, distances: Nodes) -> Nodes:
        return self._xp.where(distances < _FAR, distances, -1)[: self._nodes]


def with_span_distances(corpus: Corpus, spans: int) -> Corpus:
    """Adds the features that place each word beside its text's one or two marked spans.

    They are its offset from each span in words, which is negative before it, its distance from
    each in the tree, and its distance from the path between them. One span is its own path.
    """
    segments = np.repeat(np.arange(len(corpus)), corpus.lengths)
    parents = np.where(corpus.parents < 0, -1, corpus.parents + corpus.bounds[segments])
    forest = Forest(np, parents, segments, len(corpus), int(corpus.depths.max(initial=1)))
    positions = count_within(corpus.lengths)
    marks = [corpus.features[name] != 0 for name in SPAN_FEATURES[:spans]]
    added = {PATH_DISTANCE: forest.path_distances(marks[0], marks[-1])}
    for marked, offset, distance in zip(marks, OFFSETS, DISTANCES, strict=False):
        ends = np.full(len(corpus), _FAR), segments[marked]
        first, last = _lowered(*ends, positions[marked]), -_lowered(*ends, -positions[marked])
        added[offset] = positions - np.clip(positions, first[segments], last[segments])
        added[distance] = forest.distances(marked)
    features = {name: values.astype(np.float32) for name, values in added.items()}
    return dataclasses.replace(corpus, features={**corpus.features, **features})


def _lowered(values: Nodes, places: Nodes, others: Nodes) -> Nodes:
    """Returns `values` with each of `places` lowered to its entry of `others`, if that is less."""
    if not isinstance(values, np.ndarray):
        return values.at[places].min(others)
    values = values.copy()
    np.minimum.at(values, places, others)
    return values
