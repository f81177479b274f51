"""Each baseline's features and classifier, and the values of its setting that dev chooses among."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from depcnn_jax.inference.linear.baselines.paragraph_vectors import ParagraphVectors
from depcnn_jax.inference.linear.baselines.questions import QuestionFeatures
from depcnn_jax.inference.linear.classifiers import Classifier, scikit_learn, shortlisted_svm, svm
from depcnn_jax.inference.linear.features import Bags, Features, SharedWords, span_kinds
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.trees.errors import UserError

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
        kinds = [kind, *span_kinds(train)]
        return Bags.fit(kinds, train, tfidf, most=_MAX_WEIGHTS // classes // len(kinds))

    return fit


def _require_tags(name: str, train: Texts) -> None:
    if not any(any(tree.tags) for example in train.trees for tree in example):
        raise UserError(f"{name} needs parts of speech; use a parser or a file that gives them")


def _questions(train: Texts, classes: int, seed: int) -> Features:
    _require_tags("svm_questions", train)
    return QuestionFeatures.fit(train)


def _paragraphs(train: Texts, classes: int, seed: int) -> Features:
    return ParagraphVectors.fit(train.trees, seed)


def _ngrams(train: Texts, classes: int, seed: int) -> Features:
    characters = "span_characters" if train.preprocessor.marked_spans else "characters"
    return Bags.fit(["bigrams", characters, *span_kinds(train)], train, tfidf=True)


NGRAMS = Baseline(_ngrams, shortlisted_svm, "C", (0.1, 0.4, 1.5))
_LOGISTIC = scikit_learn(LogisticRegression(), "C")
_BAYES = scikit_learn(MultinomialNB(), "alpha")
_FOR_TEXTS = {
    "svm": Baseline(_bag("unigrams"), svm, "C", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "svm_tags": Baseline(_bag("tags"), svm, "C", (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)),
    "svm_tfidf": Baseline(_bag("bigrams", tfidf=True), svm, "C", (0.1, 0.3, 1.0, 3.0)),
    "svm_questions": Baseline(_questions, svm, "C", (0.01, 0.03, 0.1, 0.3, 1.0)),
    "naive_bayes": Baseline(_bag("unigrams"), _BAYES, "alpha", (0.03, 0.1, 0.3, 1.0, 3.0)),
    "paragraph_vectors": Baseline(_paragraphs, svm, "C", (0.1, 0.3, 1.0, 3.0, 10.0)),
}
_FOR_PAIRS = _FOR_TEXTS | {
    "paragraph_vectors": Baseline(_paragraphs, _LOGISTIC, "C", (1.0,)),
    "word_count": Baseline(lambda *_: SharedWords(), _LOGISTIC, "C", (1.0,)),
}


def baseline_named(name: str, for_pairs: bool) -> Baseline:
    return (_FOR_PAIRS if for_pairs else _FOR_TEXTS)[name]
