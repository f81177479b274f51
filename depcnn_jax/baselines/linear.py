"""Each baseline's classifier, and the choice of its setting on dev."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

from depcnn_jax.baselines import features
from depcnn_jax.baselines.features import Examples, Features
from depcnn_jax.evaluation.metrics import Rows

_NEVER = -1e4  # The logit of a class with no training rows. Calibration needs it finite.


class Baseline(NamedTuple):
    """Features, a classifier, and the values of its one setting that dev chooses among."""

    features: Callable[[Examples, int, int], Features]
    classifier: BaseEstimator
    setting: str
    values: Sequence[float]


class FittedBaseline(NamedTuple):
    """The chosen setting, its logits on dev, and a function that gives them for other examples."""

    setting: dict[str, float]
    dev_logits: Rows
    logits: Callable[[Examples], Rows]


_SVM = LinearSVC(dual=True, tol=0.1, random_state=0)
_LOGISTIC = LogisticRegression()
_FOR_TEXTS = {
    "svm": Baseline(features.unigrams, _SVM, "C", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "svm_tags": Baseline(features.tagged_unigrams, _SVM, "C", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "svm_tfidf": Baseline(features.tfidf_bigrams, _SVM, "C", (0.1, 0.3, 1.0, 3.0)),
    "naive_bayes": Baseline(
        features.unigrams, MultinomialNB(), "alpha", (0.03, 0.1, 0.3, 1.0, 3.0)
    ),
    "paragraph_vectors": Baseline(
        features.paragraph_vectors, _SVM, "C", (0.1, 0.3, 1.0, 3.0, 10.0)
    ),
}
_FOR_PAIRS = _FOR_TEXTS | {
    "paragraph_vectors": Baseline(features.paragraph_vectors, _LOGISTIC, "C", (1.0,)),
    "word_count": Baseline(features.shared_words, _LOGISTIC, "C", (1.0,)),
}


def fit_baseline(
    name: str,
    train: Examples,
    labels: Int[np.ndarray, " examples"],
    dev: Examples,
    score_dev: Callable[[Rows], float],
    classes: int,
    class_weights: bool = False,
    seed: int = 0,
) -> FittedBaseline:
    """Fits on whole texts with each value of the setting, and keeps the best by its dev logits."""
    if len(set(labels)) == 1:  # A fold can take the only rows of the other class.
        only = np.where(np.arange(classes) == labels[0], 0, _NEVER)
        return FittedBaseline(
            {}, np.tile(only, (len(dev), 1)), lambda some: np.tile(only, (len(some), 1))
        )

    baseline = (_FOR_PAIRS if len(train[0]) == 2 else _FOR_TEXTS)[name]
    featurize = baseline.features(train, classes, seed)
    train_inputs, dev_inputs = featurize(train), featurize(dev)
    weights = compute_sample_weight("balanced" if class_weights else None, labels)

    def fit(value: float) -> FittedBaseline:
        setting = {baseline.setting: value}
        model = clone(baseline.classifier).set_params(**setting).fit(train_inputs, labels, weights)
        on_dev = _logits(model, dev_inputs, classes)
        return FittedBaseline(
            setting, on_dev, lambda some: _logits(model, featurize(some), classes)
        )

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Dev judges it.
        return max(map(fit, baseline.values), key=lambda fitted: score_dev(fitted.dev_logits))


def _logits(model: Any, inputs: Any, classes: int) -> Rows:
    is_bayes = isinstance(model, MultinomialNB)
    found = model.predict_log_proba(inputs) if is_bayes else model.decision_function(inputs)
    rows = np.full((len(found), classes), _NEVER)
    rows[:, model.classes_] = np.c_[-found, found] / 2 if found.ndim == 1 else found
    return rows
