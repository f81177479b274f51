"""Keeps the words that only one text has out of the vectors that a model stores.

A sum of word vectors can be solved for its words, since the table is stored beside it. So whatever
is fitted to mean vectors and then saved is fitted to `without_rare_words(texts)`.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterable, Sequence, Set

import numpy as np
from jaxtyping import Bool, Float

from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.text.copies import rare_words
from depcnn_jax.inputs.vocabulary import Vocabulary
from depcnn_jax.trees.tree import Tree

_LEAST_COSINE = 0.3  # A word that is less like the rare one would only add noise.
_MOST_STAND_INS = 5000
_WORDS_AT_ONCE = 2000


def without_rare_words(texts: Texts, public: Iterable[str] = ()) -> Texts:
    """Replaces each word that only one text has by the most similar common word, or by none.

    A word is also common if the vocabulary shows it, as it does those of a model that is continued.
    A text that had no rare word is passed on as the same tree.

    Args:
        public: More words that are no secret, such as those of the classes' names.
    """
    vocabulary = texts.preprocessor.vocabulary
    trees = [tree for example in texts.trees for tree in example]
    known = {word.lower() for word in (*public, *vocabulary.readable_words)}
    rare = rare_words(trees) - known
    if vocabulary.embedder.is_contextual:
        return MaskedTexts(texts.trees, texts.preprocessor, left_out=rare)
    counts = collections.Counter(word for tree in trees for word in tree.word_set - rare)
    common = sorted(known | counts.keys(), key=lambda word: (-counts[word], word))
    stand_ins = _most_similar(sorted(rare), common[:_MOST_STAND_INS], vocabulary)
    has_marks = texts.preprocessor.marked_spans > 0

    def replaced(tree: Tree) -> Tree:
        if rare.isdisjoint(tree.word_set):
            return tree
        if has_marks:  # Every word keeps its place, and one with no stand-in is masked.
            return tree.replace(words=[stand_ins.get(w.lower()) or w for w in tree.words], text="")
        words = (stand_ins.get(word.lower(), word) for word in tree.tokens)
        return Tree.chain(tuple(filter(None, words)))

    examples = [tuple(map(replaced, example)) for example in texts.trees]
    if has_marks:
        return MaskedTexts(examples, texts.preprocessor, left_out=rare)
    return Texts(examples, texts.preprocessor)


@dataclasses.dataclass(frozen=True)
class MaskedTexts(Texts):
    """Leaves words out of the means alone, where a changed text would need the transformer again.

    Marked spans need this too, as a dropped word would move the others.
    """

    left_out: Set[str] = frozenset()

    def is_kept(self, tree: Tree) -> Bool[np.ndarray, " nodes"]:
        return np.array([word.lower() not in self.left_out for word in tree.words], bool)

    @functools.cached_property
    def mean_vectors(self) -> Float[np.ndarray, "examples texts dim"]:
        corpora, means = self.dataset.corpora, []
        trees = [tree for example in self.trees for tree in example]
        for side, corpus in enumerate(corpora):
            rows = np.split(corpus.vector_rows, corpus.bounds[1:-1])
            sums = []
            for tree, own in zip(trees[side :: len(corpora)], rows, strict=True):
                sums.append(corpus.vectors[own[self.is_kept(tree)[: len(own)]]].sum(0))
            means.append(unit_rows(np.stack(sums)))
        return np.stack(means, 1).reshape(len(self), -1, corpora[0].vectors.shape[1])


def _most_similar(
    words: Sequence[str], choices: Sequence[str], vocabulary: Vocabulary
) -> dict[str, str]:
    """Gives each word the nearest of the choices, or "" if none is near."""
    choices = ["", *choices]
    directions = unit_rows(vocabulary.lookup(choices)[1])
    nearest: list[int] = []
    for start in range(0, len(words), _WORDS_AT_ONCE):
        _, vectors = vocabulary.lookup(words[start : start + _WORDS_AT_ONCE])
        cosines = unit_rows(vectors) @ directions.T
        cosines[:, 0] = _LEAST_COSINE
        nearest.extend(np.argmax(cosines, 1))
    return {word: choices[place] for word, place in zip(words, nearest, strict=True)}
