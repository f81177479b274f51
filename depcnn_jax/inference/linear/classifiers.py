"""From rows of features and their targets to the coefficients of a linear model."""

import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import sklearn
from jaxtyping import Float, Int, Shaped
from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC, LinearSVR

from depcnn_jax.inference.linear.features import Matrix
from depcnn_jax.inference.linear.model import Coefficients
from depcnn_jax.inputs.labels import CLASSES, SETS
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.support.background import stop_if_abandoned
from depcnn_jax.support.progress import progress

NEVER = -1e4  # The logit of a class with no training rows. Calibration needs it finite.
_SVM = LinearSVC(dual=True, tol=0.1, random_state=0)
_SVR = LinearSVR(loss="squared_epsilon_insensitive", dual=False, tol=1e-3)  # Ridge regression.
_LOGISTIC = LogisticRegression(tol=1e-3)
_ABSENT = 3.0  # How far a class with no rows lies below the others, on an average row.

_ONE_FIT_AT_A_TIME = threading.Lock()  # liblinear has one random generator for all threads.

_RIVALS = 12
_RIVALS_OF_A_SET = 50  # Nothing else holds a label down, as the other classes do in a softmax.
_CENTROID_TERMS = 300
_ROWS_AT_ONCE = 5000
_SMALLEST_WEIGHT = 0.005


class Rows(NamedTuple):
    """The training rows: their features, targets and sample weights.

    Attributes:
        classes: The number of logits.
        kind: The task's `label_kind`.
    """

    features: Matrix
    labels: Shaped[np.ndarray, "rows ..."]
    weights: Float[np.ndarray, " rows"]
    classes: int
    kind: str

    def subset(self, picks: Int[np.ndarray, " some"]) -> "Rows":
        return self._replace(
            features=self.features[picks], labels=self.labels[picks], weights=self.weights[picks]
        )

    def label_places(self) -> tuple[Int[np.ndarray, " labels"], Int[np.ndarray, " labels"]]:
        """Returns the class and the row of every label."""
        if self.kind == SETS:
            return np.nonzero(self.labels == 1)[::-1]  # type: ignore[return-value]
        return self.labels, np.arange(len(self.labels))

    def class_means(self) -> Matrix:
        classes, rows = self.label_places()
        totals = np.bincount(classes, self.weights[rows], self.classes)
        fractions = (self.weights[rows] / totals[classes]).astype(np.float32)
        means = sparse.csr_array((fractions, (classes, rows)), (self.classes, len(self.labels)))
        return means @ self.features


# Is given the rows, and returns a function from the value of its one setting to a fit.
Classifier = Callable[[Rows], Callable[[float], Coefficients]]


def scikit_learn(estimator: BaseEstimator, setting: str) -> Classifier:
    def fit(rows: Rows, value: float) -> Coefficients:
        matrix = np.zeros((rows.features.shape[1], rows.classes), np.float32)
        bias = np.full(rows.classes, NEVER)
        present = np.unique(rows.labels)
        if len(present) == 1:  # A fold can take the only rows of the other class.
            bias[present] = 0
        else:
            model = _fitted(
                clone(estimator).set_params(**{setting: value}),
                rows.features,
                rows.labels,
                rows.weights,
            )
            matrix[:, present], bias[present] = _coefficients(model)
        return Coefficients.of(matrix, bias)

    return lambda rows: lambda value: fit(rows, value)


def svm(rows: Rows) -> Callable[[float], Coefficients]:
    """A linear SVM for any kind of target, in which every row counts for every class."""
    if rows.kind == CLASSES:
        return scikit_learn(_SVM, "C")(rows)
    if rows.kind == SETS:
        return _one_against_rest(rows, [np.arange(len(rows.labels))] * rows.classes)

    def fit(cost: float) -> Coefficients:
        model = _fitted(clone(_SVR).set_params(C=cost), rows.features, rows.labels, rows.weights)
        return Coefficients.of(model.coef_[:, None], model.intercept_)

    return fit


def shortlisted_svm(rows: Rows) -> Callable[[float], Coefficients]:
    """A one-against-rest SVM whose time grows with the rows, and not with rows times classes.

    With many classes, a row counts against only its nearest rivals, and as many again at random.
    """
    if rows.classes <= 2:
        return svm(rows)
    return _one_against_rest(rows, _rows_for_each_class(rows))


def dense_logistic(rows: Rows) -> Callable[[float], Coefficients]:
    """Softmax regression, which on dense rows is far quicker than an SVM once they are centred."""
    centre = rows.features.mean(0)
    centred = scikit_learn(_LOGISTIC, "C")(rows._replace(features=rows.features - centre))

    def fit(cost: float) -> Coefficients:
        coefficients = centred(cost)
        matrix, bias = coefficients.matrix.toarray(), coefficients.bias
        # A fold can take every row of a class, and `NEVER` would then outweigh all other rows.
        bias = np.maximum(bias, bias[bias > NEVER].min() - _ABSENT)
        return Coefficients.of(matrix, bias - centre @ matrix)

    return fit


def prototypes(rows: Rows) -> Callable[[float], Coefficients]:
    """Scores a row by its product with each class's mean, at unit length.

    Rows are first centred, and whitened by the covariance within classes. The setting shrinks that
    covariance towards the identity. There are no iterations, and one row a class is enough.
    """
    means = rows.class_means()
    centre = np.average(rows.features, 0, rows.weights)
    spread = (rows.features - means[rows.labels]) * np.sqrt(rows.weights)[:, None]
    variances, axes = np.linalg.eigh(spread.T @ spread)
    variances = np.maximum(variances, 0) / (variances.mean() or 1)
    # A class may have no row, or no word that may be stored.
    is_present = np.bincount(rows.labels, abs(rows.features).sum(1), rows.classes) > 0

    def fit(shrinkage: float) -> Coefficients:
        whitening = axes / np.sqrt((variances + shrinkage) / (1 + shrinkage))
        matrix = whitening @ unit_rows((means - centre) @ whitening).T * is_present
        return Coefficients.of(matrix, -centre @ matrix)

    return fit


def _one_against_rest(
    rows: Rows, counted: list[Int[np.ndarray, " some"]]
) -> Callable[[float], Coefficients]:
    features = rows.features.astype(float)  # Converted and sorted once, and not for each class.

    def fit(cost: float) -> Coefficients:
        svm, terms, values = clone(_SVM).set_params(C=cost), [], []
        bias = np.full(rows.classes, -1.0)  # As for a row that is clearly another class's.
        with progress("Classes of the linear SVM", rows.classes) as advance:
            for label, picks in enumerate(counted):
                if rows.kind == SETS:
                    picks = picks[~np.isnan(rows.labels[picks, label])]
                    is_positive = rows.labels[picks, label] == 1
                else:
                    is_positive = rows.labels[picks] == label
                column = np.zeros(0)
                if len(picks) and is_positive.all():
                    bias[label] = 1
                elif is_positive.any():
                    model = _fitted(svm, features[picks], is_positive, rows.weights[picks])
                    [column], [bias[label]] = model.coef_, model.intercept_
                # Few weights, and few digits of each, keep a saved model small.
                terms.append(np.flatnonzero(abs(column) >= _SMALLEST_WEIGHT).astype(np.int32))
                values.append(column[terms[-1]].astype(np.float16).astype(np.float32))
                advance(1)
        bounds = np.cumsum([0, *map(len, terms)], dtype=np.int32)
        entries = np.concatenate(values), np.concatenate(terms), bounds
        return Coefficients.of(sparse.csc_array(entries, (features.shape[1], rows.classes)), bias)

    return fit


def _rows_for_each_class(rows: Rows) -> list[Int[np.ndarray, " some"]]:
    """Returns the rows that each class is fitted on: those that have it, and its negatives."""
    count = len(rows.labels)
    most = _RIVALS_OF_A_SET if rows.kind == SETS else _RIVALS
    if rows.classes <= 2 * most:
        return [np.arange(count)] * rows.classes
    centroids = sparse.csr_array(rows.class_means())
    for start, end in zip(centroids.indptr, centroids.indptr[1:], strict=False):
        values = centroids.data[start:end]
        values[np.argsort(-values)[_CENTROID_TERMS:]] = 0
        values /= np.linalg.norm(values) or 1
    centroids.eliminate_zeros()

    starts = range(0, count, _ROWS_AT_ONCE)
    chunks = (sparse.csr_array(rows.features[n : n + _ROWS_AT_ONCE]) for n in starts)
    scores = ((chunk @ centroids.T).toarray() for chunk in chunks)
    rivals = np.vstack([np.argpartition(some, -most)[:, -most:] for some in scores])
    others = np.random.default_rng(0).integers(rows.classes, size=rivals.shape)
    against = np.hstack([rivals, others]).ravel(), np.repeat(np.arange(count), 2 * most)
    places = np.hstack([rows.label_places(), against])
    table = sparse.csr_array((np.ones(places.shape[1]), places), (rows.classes, count))
    return np.split(table.indices, table.indptr[1:-1])


def _fitted(model: BaseEstimator, features: Matrix, labels: np.ndarray, weights: np.ndarray) -> Any:
    stop_if_abandoned()
    if sparse.issparse(features):  # liblinear takes only 32-bit indices.
        features = sparse.csr_matrix(
            (features.data, features.indices, features.indptr), features.shape
        )
    with (
        _ONE_FIT_AT_A_TIME,
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # Dev judges it.
        sklearn.config_context(skip_parameter_validation=True),  # Much of a small class's time.
    ):
        return model.fit(features, labels, weights)


def _coefficients(model: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(model, MultinomialNB):
        return model.feature_log_prob_.T, model.class_log_prior_
    if len(model.coef_) > 1:
        return model.coef_.T, model.intercept_
    return np.outer(model.coef_, [-0.5, 0.5]), model.intercept_ * [-0.5, 0.5]
