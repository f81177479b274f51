"""Paragraph vectors, from gensim, as the features of a linear model."""

import copy
import dataclasses
import functools
import hashlib
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.linear.features import Examples, Features
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.support.errors import require
from depcnn_jax.support.terms import TermTable, stored_form
from depcnn_jax.trees.tree import Tree

# The depCNN paper's size and epochs. One worker makes the vectors the same every time.
_DOC2VEC = {"vector_size": 300, "epochs": 50, "dm": 0, "min_count": 1, "sample": 0, "workers": 1}


@dataclasses.dataclass(frozen=True)
class ParagraphVectors(Features):
    """A text's vector (Le and Mikolov 2014) at unit length, or the cosine of a pair's.

    Attributes:
        counts: How often training had each word, by its `stored_form`.
        output: The words' output vectors, in that order.
    """

    counts: dict[str, int]
    output: Float[np.ndarray, "words dim"]

    is_a_sum_over_words: ClassVar[bool] = False

    @classmethod
    def fit(cls, examples: Examples, seed: int) -> Self:
        require("gensim", "gensim", "choose another recipe")
        from gensim.models.doc2vec import Doc2Vec, TaggedDocument

        trees = [tree for example in examples for tree in example]
        texts = dict.fromkeys(map(_lowered, trees))
        documents = [TaggedDocument(words, [number]) for number, words in enumerate(texts)]
        model = Doc2Vec(documents, seed=seed, **_DOC2VEC)
        rare = rare_words(trees)
        rows = {stored_form(word, word in rare): row for word, row in model.wv.key_to_index.items()}
        forms = sorted(filter(None, rows))  # gensim's order would spell the texts.
        counts = {form: int(model.wv.get_vecattr(rows[form], "count")) for form in forms}
        return cls(counts, model.syn1neg[[rows[form] for form in forms]])

    def rows(self, texts: Texts) -> Float[np.ndarray, "examples features"]:
        sides = zip(*texts.trees, strict=True)
        first, *others = (np.array([*map(self._vector, trees)]) for trees in sides)
        return (first * others[0]).sum(1, keepdims=True) if others else first

    def _vector(self, tree: Tree) -> Float[np.ndarray, " dim"]:
        from gensim.models.doc2vec_inner import train_document_dbow

        # `infer_vector` starts from Python's hash of the text, which differs in every process.
        model = copy.copy(self._model)
        words = _lowered(tree)
        noise = hashlib.shake_128(" ".join(words).encode()).digest(4)
        model.random = np.random.RandomState(int.from_bytes(noise))
        fixed = {"learn_words": False, "learn_hidden": False, "doctags_lockf": np.ones(1, "f4")}
        vectors = np.zeros((1, model.vector_size), "f4")
        work = np.zeros(model.layer1_size, "f4")  # Without it, gensim writes to freed memory.
        forms = list(filter(None, map(self._forms.get, words)))
        for rate in np.linspace(model.alpha, model.min_alpha, model.epochs):
            train_document_dbow(model, forms, [0], rate, work, doctag_vectors=vectors, **fixed)
        return vectors[0] / (np.linalg.norm(vectors) or 1)

    @functools.cached_property
    def _forms(self) -> TermTable:
        return TermTable({form: form for form in self.counts})

    @functools.cached_property
    def _model(self) -> Any:
        require("gensim", "gensim", "use another recipe's model")
        from gensim.models.doc2vec import Doc2Vec

        model = Doc2Vec(**_DOC2VEC)
        model.build_vocab_from_freq(self.counts, corpus_count=1)
        rows = {word: row for row, word in enumerate(self.counts)}
        model.syn1neg = self.output[[rows[word] for word in model.wv.index_to_key]]
        return model


def _lowered(tree: Tree) -> tuple[str, ...]:
    return tuple(word.lower() for word in tree.tokens)
