"""The simple model that a run is held against: TF-IDF with a linear SVM."""

import itertools
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse
import scipy.special
from jaxtyping import Float, Int
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

from depcnn_jax.text.tree import Tree

_COSTS = (0.1, 0.3, 1.0, 3.0)
_MAX_WEIGHTS = 30_000_000  # Terms times classes, which bounds memory.

Examples = Sequence[Sequence[Tree]]
Rows = Float[np.ndarray, "examples classes"]


def baseline_predictions(
    train: Examples,
    labels: Int[np.ndarray, " examples"],
    dev: Examples,
    score_dev: Callable[[Rows], float],
    test: Examples,
    classes: int,
    class_weights: bool,
) -> Rows:
    """Fits on whole texts' words and bigrams, chooses C on dev, and predicts the test examples.

    A pair's features are the product and the absolute difference of its texts', and their cosine.
    The rows have the order of probabilities, but are not calibrated.
    """
    tfidf = TfidfVectorizer(
        analyzer=_terms, sublinear_tf=True, max_features=_MAX_WEIGHTS // classes, dtype=np.float32
    ).fit([tree for example in train for tree in example])

    def features(examples: Examples) -> scipy.sparse.csr_matrix:
        first, *others = map(tfidf.transform, zip(*examples, strict=True))
        if not others:
            return first
        product = first.multiply(others[0])
        return scipy.sparse.hstack([product, abs(first - others[0]), product.sum(1)], "csr")

    def predict(svm: LinearSVC, inputs: scipy.sparse.csr_matrix) -> Rows:
        margins, rows = svm.decision_function(inputs), np.full((inputs.shape[0], classes), -np.inf)
        rows[:, svm.classes_] = np.c_[-margins, margins] if margins.ndim == 1 else margins
        return scipy.special.softmax(rows, axis=1)

    if len(set(labels)) == 1:  # A fold can take the only rows of the other class.
        return np.eye(classes)[np.full(len(test), labels[0])]
    train_inputs, dev_inputs = features(train), features(dev)
    weights = "balanced" if class_weights else None
    svms = (
        LinearSVC(C=c, dual=True, tol=0.1, class_weight=weights, random_state=0) for c in _COSTS
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # Dev judges it.
        fitted = (svm.fit(train_inputs, labels) for svm in svms)
        best = max(fitted, key=lambda svm: score_dev(predict(svm, dev_inputs)))
    return predict(best, features(test))


def _terms(tree: Tree) -> list[str]:
    words = [word.lower() for word in tree.tokens]
    return [*words, *map(" ".join, itertools.pairwise(words))]
