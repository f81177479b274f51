"""What each baseline sees of an example.

Every function here is fitted on training examples, and returns a function of any examples.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from jaxtyping import Float
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from depcnn_jax.errors import UserError, require
from depcnn_jax.text.tree import Tree

_MAX_WEIGHTS = 30_000_000  # Terms times classes, which bounds memory.
# The depCNN paper's size and epochs. One worker makes the vectors the same every time.
_DOC2VEC = {"vector_size": 300, "epochs": 50, "dm": 0, "min_count": 1, "sample": 0, "workers": 1}

Examples = Sequence[Sequence[Tree]]
Features = Callable[[Examples], Any]  # A sparse or dense matrix, with a row for each example.


def unigrams(train: Examples, classes: int, seed: int) -> Features:
    return _bag(CountVectorizer(analyzer=_words, binary=True), train, classes)


def tagged_unigrams(train: Examples, classes: int, seed: int) -> Features:
    if not any(any(tree.tags) for example in train for tree in example):
        raise UserError("svm_tags needs parts of speech; use a parser or a file that gives them")
    return _bag(CountVectorizer(analyzer=_words_and_tags, binary=True), train, classes)


def tfidf_bigrams(train: Examples, classes: int, seed: int) -> Features:
    return _bag(TfidfVectorizer(analyzer=_words_and_bigrams, sublinear_tf=True), train, classes)


def shared_words(train: Examples, classes: int, seed: int) -> Features:
    return lambda pairs: np.array([[len(a.word_set & b.word_set)] for a, b in pairs])


def paragraph_vectors(train: Examples, classes: int, seed: int) -> Features:
    """Gives a text its vector (Le and Mikolov 2014) at unit length, and a pair their cosine."""
    require("gensim", "gensim", "choose another recipe")
    from gensim.models.doc2vec import Doc2Vec, TaggedDocument
    from gensim.models.doc2vec_inner import train_document_dbow

    texts = dict.fromkeys(tuple(_words(tree)) for example in train for tree in example)
    documents = [TaggedDocument(words, [number]) for number, words in enumerate(texts)]
    model = Doc2Vec(documents, seed=seed, **_DOC2VEC)
    fixed = {"learn_words": False, "learn_hidden": False, "doctags_lockf": np.ones(1, np.float32)}
    work = np.zeros(model.layer1_size, np.float32)  # Without it, gensim writes to freed memory.

    def vector(tree: Tree) -> Float[np.ndarray, " dim"]:
        # `infer_vector` starts from Python's hash of the text, which differs in every process.
        found, words = np.zeros((1, model.vector_size), np.float32), _words(tree)
        for rate in np.linspace(model.alpha, model.min_alpha, model.epochs):
            train_document_dbow(model, words, [0], rate, work, doctag_vectors=found, **fixed)
        return found[0] / (np.linalg.norm(found) or 1)

    def features(examples: Examples) -> Float[np.ndarray, "examples features"]:
        first, *others = (np.array([*map(vector, trees)]) for trees in zip(*examples, strict=True))
        return (first * others[0]).sum(1, keepdims=True) if others else first

    return features


def _bag(vectorizer: CountVectorizer, train: Examples, classes: int) -> Features:
    """A pair has the product, the absolute difference and the dot product of its texts' bags."""
    vectorizer.set_params(max_features=_MAX_WEIGHTS // classes, dtype=np.float32)
    vectorizer.fit([tree for example in train for tree in example])

    def features(examples: Examples) -> scipy.sparse.csr_matrix:
        first, *others = map(vectorizer.transform, zip(*examples, strict=True))
        if not others:
            return first
        product = first.multiply(others[0])
        return scipy.sparse.hstack([product, abs(first - others[0]), product.sum(1)], "csr")

    return features


def _words(tree: Tree) -> list[str]:
    return [word.lower() for word in tree.tokens]


def _words_and_bigrams(tree: Tree) -> list[str]:
    words = _words(tree)
    return [*words, *map(" ".join, itertools.pairwise(words))]


def _words_and_tags(tree: Tree) -> list[str]:
    tagged = [f"{word.lower()} {tag}" for word, tag in zip(tree.words, tree.tags, strict=True)]
    return [*_words(tree), *(f" {tag}" for tag in tree.tags), *tagged]
