"""Each baseline's features and classifier, and the choice of its setting on dev."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from depcnn_jax.data.preprocessor import Texts
from depcnn_jax.errors import UserError
from depcnn_jax.linear.classifiers import Classifier, Rows, scikit_learn, shortlisted_svm, svm
from depcnn_jax.linear.features import Bags, Features, ParagraphVectors, SharedWords
from depcnn_jax.linear.model import LinearModel
from depcnn_jax.linear.questions import QuestionFeatures
from depcnn_jax.progress import progress

_MAX_WEIGHTS = 30_000_000  # Terms times classes, which bounds the memory of a dense fit.

# From the training examples, the number of classes and the seed.
FitFeatures = Callable[[Texts, int, int], Features]


class Baseline(NamedTuple):
    """Features, a classifier, and the values of its one setting that dev chooses among."""

    features: FitFeatures
    classifier: Classifier
    setting: str
    values: Sequence[float]


def _bag(kind: str, tfidf: bool = False) -> FitFeatures:
    def fit(train: Texts, classes: int, seed: int) -> Features:
        if kind == "tags":
            _require_tags("svm_tags", train)
        return Bags.fit([kind], train, tfidf, most=_MAX_WEIGHTS // classes)

    return fit


def _require_tags(name: str, train: Texts) -> None:
    if not any(any(tree.tags) for example in train.trees for tree in example):
        raise UserError(f"{name} needs parts of speech; use a parser or a file that gives them")


def _questions(train: Texts, classes: int, seed: int) -> Features:
    _require_tags("svm_questions", train)
    return QuestionFeatures.fit(train)


def _paragraphs(train: Texts, classes: int, seed: int) -> Features:
    return ParagraphVectors.fit(train.trees, seed)


NGRAMS = Baseline(
    lambda train, *_: Bags.fit(["bigrams", "characters"], train, tfidf=True),
    shortlisted_svm,
    "C",
    (0.1, 0.4, 1.5),
)
_LOGISTIC = scikit_learn(LogisticRegression(), "C")
_BAYES = scikit_learn(MultinomialNB(), "alpha")
_FOR_TEXTS = {
    "svm": Baseline(_bag("unigrams"), svm, "C", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "svm_tags": Baseline(_bag("tags"), svm, "C", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "svm_tfidf": Baseline(_bag("bigrams", tfidf=True), svm, "C", (0.1, 0.3, 1.0, 3.0)),
    "svm_chars": NGRAMS,
    "svm_questions": Baseline(_questions, svm, "C", (0.01, 0.03, 0.1, 0.3, 1.0)),
    "naive_bayes": Baseline(_bag("unigrams"), _BAYES, "alpha", (0.03, 0.1, 0.3, 1.0, 3.0)),
    "paragraph_vectors": Baseline(_paragraphs, svm, "C", (0.1, 0.3, 1.0, 3.0, 10.0)),
}
_FOR_PAIRS = _FOR_TEXTS | {
    "paragraph_vectors": Baseline(_paragraphs, _LOGISTIC, "C", (1.0,)),
    "word_count": Baseline(lambda *_: SharedWords(), _LOGISTIC, "C", (1.0,)),
}


def fit_baseline(
    name: str,
    train: Texts,
    labels: Shaped[np.ndarray, "examples ..."],
    weights: Float[np.ndarray, " examples"],
    dev: Texts,
    score_dev: Callable[[Float[np.ndarray, "examples classes"]], float],
    classes: int,
    seed: int = 0,
) -> tuple[LinearModel, dict[str, float]]:
    """Fits with each value of the setting, and returns the best on dev with its value."""
    baseline = (_FOR_PAIRS if len(train.trees[0]) == 2 else _FOR_TEXTS)[name]
    features = baseline.features(train, classes, seed)
    fit, dev_rows = (
        baseline.classifier(Rows(features(train), labels, weights, classes)),
        features(dev),
    )
    with progress(f"Fits of {name}", len(baseline.values)) as advance:

        def tried(value: float) -> tuple[float, LinearModel, float]:
            model = LinearModel(features, fit(value))
            advance(1)
            return score_dev(model.weights.logits(dev_rows)), model, value

        _, model, value = max(map(tried, baseline.values), key=lambda found: found[0])
    return model, {baseline.setting: value}
