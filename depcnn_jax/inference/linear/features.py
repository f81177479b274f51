"""What a linear model sees of an example, and how much of that each word gives."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.linear.bags import Bag
from depcnn_jax.inference.linear.regions import region_weights, with_path_distances
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.preprocessor import Texts
from depcnn_jax.inputs.rare_words import MaskedTexts
from depcnn_jax.support.sparse import SparseRows, hstack, vstack
from depcnn_jax.trees.tree import Tree

Matrix = Any  # A dense array, or a sparse one of SciPy's.
FeatureRows = np.ndarray | SparseRows
Examples = Sequence[Sequence[Tree]]

_PAIRS_AT_ONCE = 20_000


class Features:
    """A dataclass whose fields are arrays or JSON values, which a model folder stores."""

    is_a_sum_over_words: ClassVar[bool] = True
    notice: str = ""  # The source and licence of whatever it holds from others.

    def __call__(self, texts: Texts) -> Matrix:
        """Returns `rows` as training needs them."""
        rows = self.rows(texts)
        return rows.to_scipy() if isinstance(rows, SparseRows) else rows

    def rows(self, texts: Texts) -> FeatureRows:
        """Returns a row for each example."""
        raise NotImplementedError

    def by_node(self, texts: Texts, example: int) -> FeatureRows:
        """Returns a row for each node of the example's texts in turn, which add up to its row."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Bags(Features):
    """One text has its bags side by side.

    A pair has the product and the absolute difference of its first bags, and the dot product of
    each kind of bag. If it is `ordered`, it also has the plain difference of the first.
    """

    bags: Sequence[Any]  # Each `Bag` as a dict.
    ordered: bool = False

    @classmethod
    def fit(cls, kinds: Sequence[str], texts: Texts, tfidf: bool, **options: int) -> Self:
        trees = [tree for example in as_seen(texts, texts.trees) for tree in example]
        bags = [dataclasses.asdict(Bag.fit(kind, trees, tfidf, **options)) for kind in kinds]
        return cls(bags, is_ordered(texts))

    def rows(self, texts: Texts) -> SparseRows:
        starts = range(0, len(texts), _PAIRS_AT_ONCE)
        chunks = (texts.trees[n : n + _PAIRS_AT_ONCE] for n in starts)
        return vstack([self._rows(as_seen(texts, chunk)) for chunk in chunks])

    def by_node(self, texts: Texts, example: int) -> SparseRows:
        [trees] = as_seen(texts, [texts.trees[example]])
        proportions = [
            term_proportions(vstack(list(map(bag.occurrences, trees)))) for bag in self._bags
        ]
        if len(trees) == 1:
            return hstack(proportions).scaled(self._rows([trees]).toarray()[0])
        values = [bag(trees).toarray() for bag in self._bags]
        products = [
            by_node.scaled(a * b) for by_node, (a, b) in zip(proportions, values, strict=True)
        ]
        return self._joined(products, proportions[0].scaled(values[0][0] - values[0][1]))

    def bags_of_kind(self, kind: str) -> list[Bag]:
        return [bag for bag in self._bags if bag.kind == kind]

    def _rows(self, examples: Examples) -> SparseRows:
        sides = [[bag(trees) for trees in zip(*examples, strict=True)] for bag in self._bags]
        if len(sides[0]) == 1:
            return hstack([only.with_data(only.data * len(sides) ** -0.5) for [only] in sides])
        products = [first * second for first, second in sides]
        return self._joined(products, sides[0][0] - sides[0][1])

    def _joined(self, products: Sequence[SparseRows], difference: SparseRows) -> SparseRows:
        dot_products = np.stack([product.row_sums() for product in products], 1)
        parts = [products[0], abs(difference), SparseRows.of(dot_products)]
        if self.ordered:
            parts.append(difference)
        return hstack(parts)

    @functools.cached_property
    def _bags(self) -> list[Bag]:
        return [Bag(**bag) for bag in self.bags]


@dataclasses.dataclass(frozen=True)
class MeanVector(Features):
    """The mean of a text's word vectors, at unit length.

    A pair has the product and the absolute difference of its means, and their cosine. If it is
    `ordered`, it also has their plain difference.
    """

    ordered: bool = False

    def rows(self, texts: Texts) -> Float[np.ndarray, "examples features"]:
        first, *others = texts.mean_vectors.swapaxes(0, 1)
        if not others:
            return first
        difference = first - others[0]
        return self._joined(first * others[0], difference, np.sign(difference))

    def by_node(self, texts: Texts, example: int) -> Float[np.ndarray, "nodes features"]:
        [corpus] = texts.dataset.corpora
        trees = texts.trees[example]
        sides = []
        for number, tree in enumerate(trees, example * len(trees)):
            rows = corpus.vectors[corpus.vector_rows[slice(*corpus.bounds[number : number + 2])]]
            rows = rows / (np.linalg.norm(rows.sum(0)) or 1)
            sides.append(np.pad(rows, ((0, len(tree.words) - len(rows)), (0, 0))))
        if len(sides) == 1:
            return sides[0]
        first, second = texts.mean_vectors[example]
        products = np.vstack([sides[0] * second, sides[1] * first]) / 2
        return self._joined(products, np.vstack([sides[0], -sides[1]]), np.sign(first - second))

    def _joined(self, product: np.ndarray, difference: np.ndarray, signs: np.ndarray) -> np.ndarray:
        scaled = product * product.shape[1] ** 0.5 / 2  # To about the length of the difference.
        parts = [scaled, signs * difference, product.sum(1, keepdims=True)]
        if self.ordered:
            parts.append(difference)
        return np.hstack(parts)


@dataclasses.dataclass(frozen=True)
class RegionVectors(Features):
    """For each region around the marked spans, a sum of its words' directions, at unit length."""

    def rows(self, texts: Texts) -> Float[np.ndarray, "examples features"]:
        words = self._words(texts, range(len(texts)))
        return np.stack([unit_rows(weights @ vectors).ravel() for weights, vectors in words])

    def by_node(self, texts: Texts, example: int) -> Float[np.ndarray, "nodes features"]:
        [(weights, vectors)] = self._words(texts, [example])
        lengths = np.linalg.norm(weights @ vectors, axis=1, keepdims=True)
        weights = weights / np.where(lengths > 0, lengths, 1)
        return np.hstack([region[:, None] * vectors for region in weights])

    def _words(
        self, texts: Texts, examples: Iterable[int]
    ) -> Iterator[tuple[Float[np.ndarray, "regions nodes"], Float[np.ndarray, "nodes dim"]]]:
        """Yields the weights and the directions of each example's words."""
        [corpus] = texts.dataset.corpora
        all_weights = region_weights(corpus.features, texts.preprocessor.marked_spans)
        for example in examples:
            nodes = slice(*corpus.bounds[example : example + 2])
            weights = all_weights[:, nodes]
            if isinstance(texts, MaskedTexts):
                weights = weights * texts.is_kept(texts.trees[example][0])
            yield weights, unit_rows(corpus.vectors[corpus.vector_rows[nodes]])


@dataclasses.dataclass(frozen=True)
class SharedWords(Features):
    """The number of distinct words that a pair shares."""

    def rows(self, texts: Texts) -> Float[np.ndarray, "pairs 1"]:
        return np.array([[len(a.word_set & b.word_set)] for a, b in texts.trees], float)

    def by_node(self, texts: Texts, example: int) -> Float[np.ndarray, "nodes 1"]:
        first, second = texts.trees[example]
        words = [word.lower() for word in (*first.words, *second.words)]
        shared = first.word_set & second.word_set
        _, places, counts = np.unique(words, return_inverse=True, return_counts=True)
        return (np.array([word in shared for word in words]) / counts[places])[:, None]


def span_kinds(texts: Texts) -> list[str]:
    """Names the bags of the words in, around and between the spans, if the texts mark any."""
    count = texts.preprocessor.marked_spans
    return ["spans", "around", "path", *["between"] * (count - 1)] if count else []


def as_seen(texts: Texts, examples: Examples) -> Examples:
    """Finds any spans' path in the tree that a network would get, so that a control holds."""
    preprocessor = texts.preprocessor
    if not preprocessor.marked_spans:
        return examples
    trees = [preprocessor.seen(tree) for [tree] in examples]
    return list(zip(with_path_distances(trees, preprocessor.marked_spans)))


def is_ordered(texts: Texts) -> bool:
    """Tells whether pairs need features of their order. Ranking asks only how alike two are."""
    preprocessor = texts.preprocessor
    return preprocessor.texts > preprocessor.encoders and not preprocessor.symmetric


def term_proportions(occurrences: SparseRows) -> SparseRows:
    """Divides each term among the nodes that have it."""
    totals = np.bincount(occurrences.indices, occurrences.data, occurrences.width)
    return occurrences.scaled(1 / np.maximum(totals, 1))
