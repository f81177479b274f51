"""Counts the operations that an encoder's matrix products need, as this package takes them.

Padding is left out, and so is the head. A product counts forward, again for its kernel's gradient,
and a third time if its input needs one. Under max pooling, a kernel's gradient may need only a row
from each text.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from depcnn_jax.models.marks import Marks
from depcnn_jax.trees.batch import Batch
from depcnn_jax.trees.dataset import Dataset, shuffled_batches


def in_a_round(work: str, config: Mapping[str, Any], dataset: Dataset) -> float:
    model, size = config["model"], config["train"]["batch_size"]
    dim = dataset.vectors[0].shape[1]
    if work == "predict":
        words = sum(_words(packed.batches[0]) for packed, _ in dataset.batches_in_order())
        return 2.0 * words * dim * model["filters"] * sum(model["windows"])
    [picks] = shuffled_batches(dataset.lengths, size, 1, np.random.default_rng(0))
    [batches] = dataset.pack(picks, dataset.usual_capacity(size, 1)).batches
    count = _marked_hybrid if "span1" in batches.features else MULTIPLICATIONS[model["encoder"]]
    return 2.0 * count(model, batches, dim, model["embedding"] != "static")


def _distinct(chosen: Any, *keys: Any) -> int:
    """Counts the different keys among the chosen nodes of each batch."""
    columns = [chosen.nonzero()[0], *(key[chosen] for key in keys)]
    return np.unique(columns, axis=1).shape[1]


def _words(batches: Batch) -> int:
    return int((batches.index.max(-1) + 1).sum())


def _texts(batches: Batch) -> int:
    return int((batches.lengths > 0).sum())


def _masked_rows(model: Mapping[str, Any], batches: Batch) -> Any:
    return batches.index if model["dropout_by_word"] else np.indices(batches.index.shape)[1]


def _is_inner(batches: Batch) -> Any:
    return np.array([np.isin(np.arange(len(parents)), parents) for parents in batches.parents])


def _depcnn(model: Mapping[str, Any], batches: Batch, dim: int, trained: bool) -> int:
    rows = _words(batches) * (1 + trained) + _texts(batches)
    return rows * dim * model["filters"] * sum(model["windows"])


def _dtbcnn(model: Mapping[str, Any], batches: Batch, dim: int, trained: bool) -> int:
    rows = _masked_rows(model, batches)
    as_parents = _distinct(batches.segments >= 0, rows)
    as_children = _distinct(batches.parents >= 0, rows, batches.relations)
    return (as_parents + as_children) * (2 + trained) * dim * model["filters"]


def _ctbcnn(model: Mapping[str, Any], batches: Batch, dim: int, trained: bool) -> int:
    """As on SST: with no dropout on the nodes, and global pooling."""
    inner, is_child = _is_inner(batches), batches.parents >= 0
    leaves = ~inner & (batches.segments >= 0)
    of_leaves = _distinct(leaves, batches.index)
    of_leaves += _distinct(leaves & is_child, batches.index, batches.relations)
    of_inner = inner.sum() + (inner & is_child).sum()
    convolved = of_leaves * (1 + trained) + 2 * of_inner + 3 * _texts(batches)
    composed = 2 * is_child.sum() + (is_child & (inner | trained)).sum()
    return int(convolved * model["filters"] + composed * dim) * dim


def _tree_lstm(model: Mapping[str, Any], batches: Batch, dim: int, trained: bool) -> int:
    width, words = model["filters"], _distinct(batches.segments >= 0, _masked_rows(model, batches))
    gates = int((batches.parents >= 0).sum() + 3 * _is_inner(batches).sum())
    return words * (2 + trained) * dim * 4 * width + 3 * gates * width**2


def _hybrid(model: Mapping[str, Any], batches: Batch, dim: int, trained: bool) -> int:
    width = model["filters"]
    rows = int(batches.lengths.sum()) * (3 * model["layers"] - 1) + _texts(batches)
    return _words(batches) * (2 + trained) * dim * width + rows * 5 * width * 2 * width


def _marked_hybrid(model: Mapping[str, Any], batches: Batch, dim: int, trained: bool) -> int:
    """Each node has a row of its own, whose weight needs a gradient."""
    width = model["filters"]
    per_node = (dim + Marks.width) * width + model["layers"] * 5 * width * 2 * width
    return 3 * int(batches.lengths.sum()) * per_node


MULTIPLICATIONS = {"depcnn": _depcnn, "dtbcnn": _dtbcnn, "ctbcnn": _ctbcnn}
MULTIPLICATIONS |= {"tree_lstm": _tree_lstm, "hybrid": _hybrid}
