"""The teacher's labels for a pool: which rows get one, what it is, and what each row weighs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.inference.model import Model
from depcnn_jax.inference.readings import Readings
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.labels import SETS
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.support.progress import progress
from depcnn_jax.tasks.base import Logits, Task
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.transformer.dataset import PieceDataset
from depcnn_jax.trees.tree import as_string

Vectors = Float[np.ndarray, "rows width"]
Probabilities = Float[np.ndarray, "rows classes"]
Labels = list[tuple[int, Any]]  # The place in the pool of each row that is kept, and its label.

# A pool row must be this close to a training row, as a share of the median closeness of dev. Unlike
# the least in dev, that does not hang on one row, which may itself be junk.
_LEAST_CLOSENESS = 0.55
_NEIGHBOURS, _ROUNDS, _FROM_NEIGHBOURS = 10, 3, 0.5
_LABELLED_WEIGHT, _MOST_WEIGHT = 5.0, 20.0
_ROWS_AT_ONCE = 500


def label_pool(
    teacher: Model,
    task: Task,
    pool: Sequence[Example],
    train: Sequence[Example],
    dev: Sequence[Example],
) -> Labels:
    """Labels the rows that resemble the labelled ones. Dev's labels take no part in it.

    Junk and texts from no class are dropped, since a model that learnt them would be sure of them.
    """
    vectors, logits = _read(teacher, [*train, *dev, *pool])
    vectors = unit_rows(vectors - vectors[: len(train)].mean(0))
    of_train, of_dev, of_pool = np.split(vectors, np.cumsum([len(train), len(dev)]))
    logits = logits[len(train) + len(dev) :]

    low, median = np.quantile(_closeness(of_dev, of_train), [0.05, 0.5])
    least = min(_LEAST_CLOSENESS * median, low)  # However varied the texts are, few are lost.
    kept = np.flatnonzero((_closeness(of_pool, of_train) >= least) & ~np.isnan(logits).any(1))
    if not len(kept):
        return []
    theirs = teacher.fitted_task
    # Only a transformer's vectors say more about a text's class than the logits already do.
    if isinstance(theirs, SoftmaxTask) and _has_vectors(teacher) and not task.is_for_pairs():
        known = np.eye(theirs.outputs)[theirs.targets(train)]
        smoothed = propagated(theirs.probabilities(logits[kept]), of_pool[kept], known, of_train)
        labels = [theirs.classes[best] for best in smoothed.argmax(1)]
    else:
        labels = [result["prediction"] for result in theirs.results(logits[kept])]
    if isinstance(task, ProbabilityTask):  # A saved teacher may spell them otherwise.
        spell = task.spelt_as_classes
        labels = list(map(spell, labels)) if task.label_kind == SETS else spell(labels)
    return list(zip(kept.tolist(), labels, strict=True))


def propagated(
    guesses: Probabilities, vectors: Vectors, known: Probabilities, known_vectors: Vectors
) -> Probabilities:
    """Mixes each guess with those of the nearest rows, among which the known ones stay fixed."""
    neighbours = _nearest_others(np.vstack([vectors, known_vectors]), len(vectors))
    mixed = guesses
    for _ in range(_ROUNDS):
        everyone = np.vstack([mixed, known])
        around = sum(everyone[column] for column in neighbours.T) / neighbours.shape[1]
        mixed = (1 - _FROM_NEIGHBOURS) * guesses + _FROM_NEIGHBOURS * around
    return mixed


def weighted(
    task: Task, train: Sequence[Example], dev: Sequence[Example], taught: Sequence[Example]
) -> tuple[list[Example], list[Example], list[Example]]:
    """Returns the same rows with the student's weights, by which a true label counts more.

    Traffic is skewed. So a class's taught rows together weigh no more than its share of the
    labelled ones, and where they fall short of that, its labelled rows weigh more.
    """
    labelled = [*train, *dev]
    own = np.full(len(labelled), np.clip(len(taught) / len(train), 1, _LABELLED_WEIGHT))
    theirs = np.ones(len(taught))
    if isinstance(task, SoftmaxTask) and not task.class_weights:  # Which even out the classes.
        true, guessed = task.targets(labelled), task.targets(taught)
        rows = np.maximum(np.bincount(true[: len(train)], minlength=task.outputs), 1)
        due, found = len(taught) * rows / rows.sum(), np.bincount(guessed, minlength=task.outputs)
        theirs = np.minimum(due / np.maximum(found, 1), 1)[guessed]
        own = np.minimum(own + (np.maximum(due - found, 0) / rows)[true], _MOST_WEIGHT)
    examples = [
        dataclasses.replace(example, weight=example.weight * factor)
        for example, factor in zip([*labelled, *taught], [*own, *theirs], strict=True)
    ]
    return examples[: len(train)], examples[len(train) : len(labelled)], examples[len(labelled) :]


def _has_vectors(teacher: Model) -> bool:
    return bool(teacher.networks and teacher.preprocessor.pretrained)


def _read(teacher: Model, examples: Sequence[Example]) -> tuple[Vectors, Logits]:
    """Returns a vector and the logits for each example."""
    vectors, logits = [], []
    with progress("Rows through the teacher", len(examples)) as advance:
        for chunk in chunks(examples, lambda example: "".join(map(as_string, example.texts))):
            trees = teacher.parser.parse_groups([example.texts for example in chunk], cache=True)
            by_text, of_chunk = vectors_and_logits(teacher, teacher.preprocessor.read(trees))
            vectors.append(by_text.reshape(len(chunk), -1))
            logits.append(of_chunk)
            advance(len(chunk))
    return np.nan_to_num(np.vstack(vectors)), np.vstack(logits)


def vectors_and_logits(
    teacher: Model, texts: Texts
) -> tuple[Float[np.ndarray, "examples texts width"], Logits]:
    """Returns a transformer's vectors, or else the mean of each text's words, and the logits."""
    if not (_has_vectors(teacher) and (networks := teacher.networks)):
        return texts.mean_vectors, teacher.logits(texts)
    dataset = texts.dataset
    assert isinstance(dataset, PieceDataset)
    encoded = networks.encoded(dataset)
    in_parts = (
        dataset.sequences.least_window or Readings.of(teacher.fitted_task, texts).has_excerpts
    )
    if in_parts or teacher.linear or texts.has_empty_text.any():
        logits = teacher.logits(texts)
    else:  # The head reads just these vectors, which saves a second pass of the transformer.
        logits = networks.weight * networks.head_logits([*encoded.swapaxes(0, 1)], dataset.features)
    return encoded[0].swapaxes(0, 1), logits


def _closeness(vectors: Vectors, others: Vectors) -> Float[np.ndarray, " rows"]:
    """Returns each vector's largest cosine with one of the others."""
    starts = range(0, len(vectors), _ROWS_AT_ONCE)
    return np.concatenate([(vectors[n : n + _ROWS_AT_ONCE] @ others.T).max(1) for n in starts])


def _nearest_others(vectors: Vectors, count: int) -> Int[np.ndarray, "count neighbours"]:
    """Returns the places of the nearest other vectors, for each of the first `count`."""
    most, nearest = min(_NEIGHBOURS, len(vectors) - 1), []
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = np.arange(start, min(start + _ROWS_AT_ONCE, count))
        distances = -vectors[rows] @ vectors.T
        distances[rows - start, rows] = np.inf
        nearest.append(np.argpartition(distances, most - 1)[:, :most].copy())
    return np.vstack(nearest)
