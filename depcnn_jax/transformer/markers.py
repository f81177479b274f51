"""Marked spans as a transformer reads them: between marker pieces, and all in one window."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

# The table of pieces is frozen, so a marker must be one that pretraining knew (Zhou and Chen 2022).
# Each span takes the next of these that the tokenizer has. Stored models rely on the order.
MARKER_CHARACTERS = "@#$*&%+=/!?:;.,"


class Tokenized(NamedTuple):
    """A text's piece ids, and the words that each piece overlaps."""

    ids: list[int]
    words: list[Sequence[int]]


def with_markers(
    text: Tokenized, marks: Sequence[Collection[int]], markers: Sequence[int], capacity: int
) -> Tokenized:
    """Puts a marker, which belongs to no word, before and after the pieces of each marked span.

    A text of more than `capacity` pieces keeps the spans, and then what is nearest to them.

    >>> with_markers(Tokenized([1, 2, 3, 4], [[0], [1], [1], [2]]), [{1}], [9], capacity=5)
    Tokenized(ids=[1, 9, 2, 3, 9], words=[[0], [], [1], [1], []])
    """
    in_span = np.zeros(len(text.ids), bool)
    insertions = []
    for marked, marker in zip(marks, markers, strict=False):
        pieces = [n for n, words in enumerate(text.words) if any(w in marked for w in words)]
        if pieces:
            in_span[pieces] = True
            # Where two spans touch, the end comes first.
            insertions += [(pieces[0], 1, marker), (pieces[-1] + 1, 0, marker)]

    ids, words = list(text.ids), list(text.words)
    for place, _, marker in sorted(insertions, reverse=True):
        ids.insert(place, marker)
        words.insert(place, [])
    if len(ids) <= capacity:
        return Tokenized(ids, words)

    places = np.array(sorted(place for place, _, _ in insertions), int)
    kept = _nearest(np.insert(in_span, places, True), places + np.arange(len(places)), capacity)
    return Tokenized(list(itertools.compress(ids, kept)), list(itertools.compress(words, kept)))


def _nearest(in_span: np.ndarray, markers: np.ndarray, capacity: int) -> np.ndarray:
    """Picks the spans' pieces, then all between the spans if it fits, and then by distance."""
    places = np.arange(len(in_span))
    if not len(markers):
        return places < capacity
    distances = abs(places[:, None] - markers[None]).min(1)
    is_wanted = in_span
    if markers[-1] - markers[0] < capacity:
        is_wanted = (markers[0] <= places) & (places <= markers[-1])
    return np.isin(places, np.lexsort((distances, ~is_wanted))[:capacity])
