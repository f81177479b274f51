"""Chooses rows that a model is unsure of and that are unlike each other, in bounded memory."""

import contextlib
import heapq
import math
import warnings
from collections.abc import Iterable, Sequence
from typing import TypeVar

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.apps.matching import similarity
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.text.marks import unmarked
from depcnn_jax.inputs.text.span_fields import as_marked
from depcnn_jax.tasks.base import Logits
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text

_T = TypeVar("_T")
_REGIONS = 20


def sample(keyed: Iterable[tuple[int, _T]], size: int) -> list[_T]:
    """Returns the first item of each of a stream's lowest keys. With hashes, that is a draw."""
    heap: list[int] = []  # Negated, so that the highest key is on top.
    items: dict[int, _T] = {}
    for key, item in keyed:
        if key not in items:
            items[key] = item
            heapq.heappush(heap, -key)
            if len(heap) > size:
                del items[-heapq.heappop(heap)]
    return [items[key] for key in sorted(items)]


def certainty(task: SoftmaxTask | MultiLabel, logits: Logits) -> Float[np.ndarray, " examples"]:
    """Returns values that are lowest where a label would teach the model the most.

    For classes, that is the lead of the likeliest over the next. For a set, it is the same lead
    for the label that is nearest its threshold.
    """
    if isinstance(task, MultiLabel):
        return abs(task.probabilities(logits) - np.array([task.thresholds])).min(1)
    second, first = np.partition(task.probabilities(logits), -2, axis=1)[:, -2:].T
    return first - second


def least_certain(
    rows: Float[np.ndarray, "rows width"], certainties: Float[np.ndarray, " rows"], count: int
) -> Int[np.ndarray, " count"]:
    """Returns the places of the least certain rows, taking the same part of each region of `rows`.

    A model is least sure of junk and of texts from no class, which would otherwise be all of them.
    """
    regions, _ = _clusters(rows, min(_REGIONS, len(rows)))
    standing = np.zeros(len(rows))
    for region in np.unique(regions):
        places = np.flatnonzero(regions == region)
        places = places[np.argsort(certainties[places], kind="stable")]
        standing[places] = (np.arange(len(places)) + 0.5) / len(places)
    return np.argsort(standing, kind="stable")[:count]


def vectors(
    model: Model | None, examples: Sequence[Sequence[Text]]
) -> Float[np.ndarray, "examples width"]:
    """Returns the model's vectors if it has any, and otherwise those that `dedupe` searches by.

    A pair has its two side by side, and so have a text and the words that it marks.
    """
    texts = [text for example in examples for text in example]
    if model and model.preprocessor.vocabulary.words:
        rows = model.embed(texts)
    else:
        if any(marked := list(map(_marked_words, texts))):
            texts = [t for both in zip(map(unmarked, texts), marked, strict=True) for t in both]
        words = similarity.Similarity([tree.tokens for tree in similarity.PARSER.parse(texts)])
        rows = words.points(words).dense
    return unit_rows(rows).reshape(len(examples), -1)


def _marked_words(text: Text) -> str:
    with contextlib.suppress(UserError):
        string, spans = as_marked(text)
        return " ".join(string[start:end] for start, end in spans)
    return ""


def representatives(rows: Float[np.ndarray, "rows width"], count: int) -> Int[np.ndarray, " count"]:
    """Returns, in rising order, the places of `count` rows that are unlike each other.

    Each region gives one, and the rest go by its size. Clustering all rows at once would favour
    junk, which is so scattered that it forms many tiny clusters.
    """
    if len(rows) <= count:
        return np.arange(len(rows))
    regions, _ = _clusters(rows, min(_REGIONS, math.ceil(count / 2)))
    members = [np.flatnonzero(regions == region) for region in np.unique(regions)]
    sizes, picks = np.array([len(places) for places in members]), np.ones(len(members), int)
    for _ in range(count - len(members)):  # Sainte-Laguë's method.
        picks[np.argmax(sizes / (picks + 0.5))] += 1
    chosen = [places[_middles(rows[places], n)] for places, n in zip(members, picks, strict=True)]
    return np.sort(np.concatenate(chosen))


def _middles(rows: Float[np.ndarray, "rows width"], count: int) -> Int[np.ndarray, " count"]:
    """Returns the places of the rows nearest the centres of `count` clusters."""
    clusters, distances = _clusters(rows, count)
    nearest_first = np.argsort(distances.round(5), kind="stable")
    chosen = nearest_first[np.unique(clusters[nearest_first], return_index=True)[1]]
    # Texts with the same words can have one vector, and then there are too few clusters.
    others = np.setdiff1d(np.arange(len(rows)), chosen)[: count - len(chosen)]
    return np.union1d(chosen, others)


def _clusters(
    rows: Float[np.ndarray, "rows width"], count: int
) -> tuple[Int[np.ndarray, " rows"], Float[np.ndarray, " rows"]]:
    """Returns each row's cluster by k-means, and its distance from the centre."""
    from sklearn.cluster import KMeans  # It takes a second to import.
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = KMeans(count, n_init=1, max_iter=20, random_state=0).fit(rows)
    return fitted.labels_, np.linalg.norm(rows - fitted.cluster_centers_[fitted.labels_], axis=1)
