"""Bags of words, bigrams, tags or character n-grams, as sparse matrices."""

import array
import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Sequence, Sized
from typing import Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.linear import regions
from depcnn_jax.inputs.text.copies import rare_terms
from depcnn_jax.inputs.text.ngrams import character_ngrams
from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.support.terms import TermTable, remembering, stored_form
from depcnn_jax.trees.tree import Tree

_MAX_TERMS = 200_000

Ids = bytes  # Of 32-bit integers, which join far more quickly than lists do.


def _unigrams(words: Sequence[str], tags: Sequence[str]) -> list[Sequence[str]]:
    return [words]


def _bigrams(words: Sequence[str], tags: Sequence[str]) -> list[Sequence[str]]:
    return [words, list(map(" ".join, itertools.pairwise(words)))]


def _tagged(words: Sequence[str], tags: Sequence[str]) -> list[Sequence[str]]:
    pairs = zip(words, tags, strict=True)
    return [words, [f" {tag}" for tag in tags], [f"{word} {tag}" for word, tag in pairs]]


def _whole_text(words: Sequence[str], tags: Sequence[str]) -> list[Sequence[str]]:
    """Masks the digits where they are too many to be stored, even as a hash."""
    text = " ".join(words)
    return [[text if stored_form(text, is_rare=True) else re.sub(r"\d", "#", text)]]


# Each gives lists of terms. A term stands at the word that it starts with.
_TERMS: dict[str, Callable[[Sequence[str], Sequence[str]], list[Sequence[str]]]] = {
    "unigrams": _unigrams,
    "bigrams": _bigrams,
    "tags": _tagged,
    "texts": _whole_text,
    "characters": _unigrams,  # Whose n-grams are then found once for each distinct word.
}


def _marked_text(tree: Tree) -> regions.PlacedTerms:
    """The whole text with its marks, as one term."""
    if spans := regions.marked_nodes(tree):
        words = [word.lower() for word in tree.words]
        for number, span in enumerate(spans):
            for node in span:
                words[node] = "<>"[number] + words[node]
        [[text]] = _whole_text(words, ())
        yield text, spans[0][0]


# Those of a text with marked spans.
_PLACED_TERMS: dict[str, Callable[[Tree], regions.PlacedTerms]] = {
    "spans": regions.span_terms,
    "span_characters": functools.partial(regions.span_terms, parts=character_ngrams),
    "around": regions.around_terms,
    "between": regions.between_terms,
    "path": regions.path_terms,
    "marked_texts": _marked_text,
}


@dataclasses.dataclass(frozen=True)
class Bag:
    """The terms of one `kind` that the training texts had, each in its `stored_form`.

    With `idf`, a text's row is its sublinear TF-IDF at unit length. Without, it marks its terms.
    """

    kind: str
    terms: Sequence[str]
    idf: Sequence[float] | None = None

    @classmethod
    def fit(cls, kind: str, trees: Sequence[Tree], tfidf: bool, most: int = _MAX_TERMS) -> Self:
        """Keeps the `most` terms that the most texts have.

        The character n-grams of a single text are dropped. There are so few possible ones that a
        hash would hide none, and their overlaps would spell its words.
        """
        ids = collections.defaultdict[str, int](itertools.count().__next__)

        def number(terms: Iterable[str]) -> Ids:
            return packed(map(ids.__getitem__, terms))

        of_word = functools.cache(lambda word: number(character_ngrams(word.lower())))
        counts = _counts(kind, trees, number, of_word, ids)
        text_counts = np.bincount(counts.indices, minlength=len(ids))
        by_text = np.split(counts.indices, counts.indptr[1:-1])
        rare = rare_terms(trees, lambda place: by_text[place].tolist())
        terms = list(ids)
        commonest = np.argsort(-text_counts, kind="stable").tolist()
        if kind.endswith("characters"):
            commonest = [n for n in commonest if n not in rare]
        if kind.endswith("texts"):  # A whole text is never shown.
            rare = set(commonest)
        forms = {stored_form(terms[n], n in rare): n for n in commonest[:most]}
        names = sorted(filter(None, forms))  # The order of first use would spell the texts.
        kept = [forms[name] for name in names]
        idf = (np.log((1 + len(trees)) / (1 + text_counts[kept])) + 1).round(4).tolist()
        return cls(kind, names, idf if tfidf else None)

    def __len__(self) -> int:
        return len(self.terms)

    def __call__(self, trees: Sequence[Tree]) -> SparseRows:
        counts = _counts(self.kind, trees, self._known, self._of_word, self.terms)
        if self.idf is None:
            return counts.with_data(np.ones_like(counts.data))
        values = (1 + np.log(counts.data)) * self._idf.take(counts.indices)
        norms = np.sqrt(counts.with_data(values**2).row_sums())
        return counts.with_data(values / norms.repeat(counts.lengths))

    def occurrences(self, tree: Tree) -> SparseRows:
        """Returns how often each node has each term. Both words of a bigram have it."""
        nodes = [node for node, word in enumerate(tree.words) if word]
        by_node = [b""] * len(tree.words)
        if placed_terms := _PLACED_TERMS.get(self.kind):
            for term, node in placed_terms(tree):
                by_node[node] += self._known([term])
            return count_matrix(by_node, self.terms)
        for terms in _terms(self.kind, tree):
            reach = len(nodes) - len(terms) + 1
            for place, term in enumerate(terms):
                ids = self._known(character_ngrams(term) if self.kind == "characters" else [term])
                for node in nodes[place : place + reach]:
                    by_node[node] += ids
        return count_matrix(by_node, self.terms)

    @property
    def is_full(self) -> bool:
        """Whether the rarest terms may have been dropped."""
        return len(self) >= _MAX_TERMS

    def has_every_term(self, tree: Tree) -> bool:
        terms = list(itertools.chain(*_terms(self.kind, tree)))
        return None not in map(self._ids.get, terms)

    def common_among(self, terms: Iterable[str]) -> list[str]:
        """Returns those terms that at least five rows had, going by their `idf`."""
        if not self.idf:
            return []
        most = max(self.idf) - np.log(2.75)  # Between the ratios of 1 + 4 and 1 + 5 to 1 + 1.
        return [t for t in terms if any(self.idf[n] < most for n in unpacked(self._known([t])))]

    def _known(self, terms: Iterable[str]) -> Ids:
        return b"".join(filter(None, map(self._ids.get, terms)))

    @functools.cached_property
    def _of_word(self) -> Callable[[str], Ids]:
        """Gives the ids of a word's character n-grams, and remembers those of recent words."""
        return remembering(lambda word: self._known(character_ngrams(word.lower())), 16_000)

    @functools.cached_property
    def _ids(self) -> TermTable:
        """Gives each term's id, already packed."""
        ids = np.arange(len(self), dtype=np.int32).view("V4").tolist()
        return TermTable(dict(zip(self.terms, ids, strict=True)))

    @functools.cached_property
    def _idf(self) -> Float[np.ndarray, " terms"]:
        return np.array(self.idf, np.float32)


def packed(numbers: Iterable[int]) -> Ids:
    return array.array("i", numbers).tobytes()


def unpacked(ids: Ids) -> Sequence[int]:
    return array.array("i", ids)


def count_matrix(rows: Sequence[Ids], ids: Sized) -> SparseRows:
    columns = np.frombuffer(b"".join(rows), np.int32)
    return SparseRows.counting(columns, [len(row) // 4 for row in rows], len(ids))


def _terms(kind: str, tree: Tree) -> list[Sequence[str]]:
    if kind in _PLACED_TERMS:
        return [[term for term, _ in _PLACED_TERMS[kind](tree)]]
    tags = list(itertools.compress(tree.tags, tree.words)) if kind == "tags" else ()
    return _TERMS[kind](list(map(str.lower, filter(None, tree.words))), tags)


def _counts(
    kind: str,
    trees: Sequence[Tree],
    number: Callable[[Iterable[str]], Ids],
    of_word: Callable[[str], Ids],
    ids: Sized,
) -> SparseRows:
    """Counts each text's terms. `ids` has every term, once `number` has seen them all."""
    if kind == "characters":
        return count_matrix([b"".join(map(of_word, tree.words)) for tree in trees], ids)
    return count_matrix([number(itertools.chain(*_terms(kind, tree))) for tree in trees], ids)
