"""From rows of features and their classes to the weights of a linear model."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC

from depcnn_jax.linear.features import Matrix, unit_rows
from depcnn_jax.linear.model import Weights
from depcnn_jax.progress import progress

NEVER = -1e4  # The logit of a class with no training rows. Calibration needs it finite.
SVM = LinearSVC(dual=True, tol=0.1, random_state=0)

_RIVALS = 12
_CENTROID_TERMS = 300
_ROWS_AT_ONCE = 5000
_SMALLEST_WEIGHT = 0.005


class Rows(NamedTuple):
    """The training rows: their features, class ids and weights, and the number of classes."""

    features: Matrix
    labels: Int[np.ndarray, " rows"]
    weights: Float[np.ndarray, " rows"]
    classes: int

    def subset(self, picks: Int[np.ndarray, " some"]) -> "Rows":
        return Rows(self.features[picks], self.labels[picks], self.weights[picks], self.classes)

    def class_means(self) -> Matrix:
        totals = np.bincount(self.labels, self.weights, self.classes)
        shares = (self.weights / totals[self.labels]).astype(np.float32)
        places = self.labels, np.arange(len(shares))
        return sparse.csr_array((shares, places), (self.classes, len(shares))) @ self.features


# Is given the rows, and returns a function from the value of its one setting to the weights.
Classifier = Callable[[Rows], Callable[[float], Weights]]


def scikit_learn(estimator: BaseEstimator, setting: str) -> Classifier:
    def fit(rows: Rows, value: float) -> Weights:
        matrix = np.zeros((rows.features.shape[1], rows.classes), np.float32)
        bias, present = np.full(rows.classes, NEVER), np.unique(rows.labels)
        if len(present) == 1:  # A fold can take the only rows of the other class.
            bias[present] = 0
        else:
            model = _fitted(clone(estimator).set_params(**{setting: value}), *rows[:3])
            matrix[:, present], bias[present] = _coefficients(model)
        return Weights.of(matrix, bias)

    return lambda rows: lambda value: fit(rows, value)


def shortlisted_svm(rows: Rows) -> Callable[[float], Weights]:
    """A one-against-rest SVM whose time grows with the rows, and not with rows times classes.

    With many classes, a row counts against only its nearest rivals, and as many again at random.
    """
    if rows.classes == 2:
        return scikit_learn(SVM, "C")(rows)
    counted = _rows_for_each_class(rows)

    def fit(cost: float) -> Weights:
        columns, bias = [], np.full(rows.classes, -1.0)  # As for a row that is clearly another's.
        with progress("Classes of the linear SVM", rows.classes) as advance:
            for label, picks in enumerate(counted):
                own, column = rows.subset(picks), np.zeros((1, rows.features.shape[1]))
                if (is_own := own.labels == label).all():
                    bias[label] = 1
                elif is_own.any():
                    model = _fitted(
                        clone(SVM).set_params(C=cost), own.features, is_own, own.weights
                    )
                    column, [bias[label]] = model.coef_, model.intercept_
                # Few weights, and few digits of each, keep a saved model small.
                column[abs(column) < _SMALLEST_WEIGHT] = 0
                columns.append(sparse.csr_array(column.astype(np.float16).astype(np.float32)))
                advance(1)
        return Weights.of(sparse.vstack(columns).T, bias)

    return fit


def prototypes(rows: Rows) -> Callable[[float], Weights]:
    """Scores a row by its product with each class's mean, at unit length.

    Rows are first centred, and whitened by the covariance within classes. The setting shrinks that
    covariance towards the identity. There are no iterations, and one row a class is enough.
    """
    means = rows.class_means()
    centre = np.average(rows.features, 0, rows.weights)
    spread = (rows.features - means[rows.labels]) * np.sqrt(rows.weights)[:, None]
    variances, axes = np.linalg.eigh(spread.T @ spread)
    variances = np.maximum(variances, 0) / (variances.mean() or 1)
    is_present = np.bincount(rows.labels, minlength=rows.classes) > 0

    def fit(shrinkage: float) -> Weights:
        whitening = axes / np.sqrt((variances + shrinkage) / (1 + shrinkage))
        matrix = whitening @ unit_rows((means - centre) @ whitening).T * is_present
        return Weights.of(matrix, -centre @ matrix)

    return fit


def _rows_for_each_class(rows: Rows) -> list[Int[np.ndarray, " some"]]:
    count = len(rows.labels)
    if rows.classes <= 2 * _RIVALS:
        return [np.arange(count)] * rows.classes
    centroids = sparse.csr_array(rows.class_means())
    for start, end in zip(centroids.indptr, centroids.indptr[1:], strict=False):
        values = centroids.data[start:end]
        values[np.argsort(-values)[_CENTROID_TERMS:]] = 0
        values /= np.linalg.norm(values) or 1
    centroids.eliminate_zeros()

    starts = range(0, count, _ROWS_AT_ONCE)
    scores = ((rows.features[n : n + _ROWS_AT_ONCE] @ centroids.T).toarray() for n in starts)
    rivals = np.vstack([np.argpartition(some, -_RIVALS)[:, -_RIVALS:] for some in scores])
    others = np.random.default_rng(0).integers(rows.classes, size=rivals.shape)
    classes = np.hstack([rows.labels[:, None], rivals, others])
    places = classes.ravel(), np.repeat(np.arange(count), classes.shape[1])
    table = sparse.csr_array((np.ones(classes.size), places), (rows.classes, count))
    return np.split(table.indices, table.indptr[1:-1])


def _fitted(model: BaseEstimator, features: Matrix, labels: np.ndarray, weights: np.ndarray) -> Any:
    if sparse.issparse(features):  # liblinear takes only 32-bit indices.
        features = sparse.csr_matrix(
            (features.data, features.indices, features.indptr), features.shape
        )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Dev judges it.
        return model.fit(features, labels, weights)


def _coefficients(model: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(model, MultinomialNB):
        return model.feature_log_prob_.T, model.class_log_prior_
    if len(model.coef_) > 1:
        return model.coef_.T, model.intercept_
    return np.outer(model.coef_, [-0.5, 0.5]), model.intercept_ * [-0.5, 0.5]
