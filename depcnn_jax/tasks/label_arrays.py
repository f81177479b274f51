"""Labels and weights as scikit-learn gives them, spelt as the cells that a task reads."""

import itertools
from collections.abc import Set
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import column_or_1d

from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.tasks.evaluation.label_sets import Truth
from depcnn_jax.trees.errors import UserError


def _is_missing(label: Any) -> bool:
    """Tells whether a label is None, NaN, pandas' NA or NaT, or a blank string."""
    if isinstance(label, str):
        return not normalize(label)
    if isinstance(label, float | np.floating):
        return bool(np.isnan(label))
    return label is None or type(label).__name__ in ("NAType", "NaTType")


def single_labels(y: Any) -> tuple[np.ndarray, list[str]]:
    """Returns the labels that are there, and each row's as a string, which is "" if it has none."""
    # As objects, since NumPy would turn a NaN among strings into "nan".
    values = column_or_1d(y if y is None else np.array(y, object), warn=True)
    has_label = np.array([not _is_missing(value) for value in values], bool)
    labels = np.ravel(y) if has_label.all() else np.array(values[has_label].tolist())
    cells = np.full(len(values), "", object)
    cells[has_label] = list(map(str, labels))
    return labels, cells.tolist()


def label_sets(y: Any, fitted: np.ndarray | None = None) -> tuple[np.ndarray, Truth, bool] | None:
    """Returns the labels' names, which rows have each, and whether `y` is a matrix of those.

    It gives None if `y` has one label a row. Once sets have been `fitted`, those are a matrix's
    columns, and a list of one name is a set.
    """
    table = y.toarray() if sparse.issparse(y) else np.array(y, object)
    if table.ndim == 2 and table.shape[1] > 1 and not any(isinstance(v, str) for v in table.flat):
        is_missing = np.vectorize(_is_missing, [bool])(table)
        if not np.isin(table[~is_missing], (0, 1)).all():
            raise UserError("y is a matrix of other values than 0 and 1; give sets of labels")
        is_fitted = fitted is not None and len(fitted) == table.shape[1]
        names = np.asarray(fitted) if is_fitted else np.arange(table.shape[1])
        return names, np.where(is_missing, np.nan, table).astype(float), True
    rows = np.atleast_1d(table)
    are_sets = np.array([isinstance(row, list | tuple | Set | np.ndarray) for row in rows], bool)
    if not are_sets.any() or (table.shape[1:] == (1,) and fitted is None):
        return None
    if odd := [n for n in np.flatnonzero(~are_sets) if not _is_missing(rows[n])]:
        raise UserError(f"label {odd[0] + 1} is no list or set, as the others are")
    binarizer = MultiLabelBinarizer()
    matrix = binarizer.fit_transform(
        [*itertools.filterfalse(_is_missing, r)] for r in rows[are_sets]
    )
    truth = np.full((len(rows), matrix.shape[1]), np.nan)
    truth[are_sets] = matrix
    return binarizer.classes_, truth, False


def sample_weights(sample_weight: Any, count: int) -> list[float]:
    """Scales the weights so that those that count have a mean of 1."""
    weights = np.ones(count) if sample_weight is None else np.asarray(sample_weight, float)
    if weights.shape != (count,):
        raise UserError(f"sample_weight has the shape {weights.shape}; give one for each text")
    if count and not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise UserError("sample_weight must be finite, from 0 up, and not all 0")
    return (weights * np.count_nonzero(weights) / (weights.sum() or 1)).tolist()
