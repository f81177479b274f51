"""Made-up texts that stand in for those that a model has learnt, since it keeps none of them.

A model has the centres of its training texts, and the words that several of those had. Each centre
is written as a sum of such words, and a stand-in is a draw from that sum, in no order.
"""

import collections
import itertools
from collections.abc import Iterable, Sequence, Set

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.inference.linear.features import Examples
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.labels import SETS
from depcnn_jax.inputs.mean_vectors import unit_rows
from depcnn_jax.inputs.text.transforms import binarized
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.trees.tree import Tree

_FOR_EACH_CENTRE = 10
_FEWEST, _MOST = 1000, 2000  # Stand-ins.
_WORDS_OF_A_CENTRE = 30
_DRAWS = 20  # Of which about two in three are distinct.
_FEWEST_WORDS = 3
_MOST_BORROWED = 12  # Words.
_MOST_KEPT = 0.5  # Of the words of a row that lends its marks.
_CENTRES_AT_ONCE = 256


def stand_ins(model: Model, rows: Examples) -> list[list[Tree]]:
    """Returns examples with about the words of the model's training texts, topic by topic.

    A single text is cut to a random length, and borrows some words of the new `rows`. Real texts
    share such words too, and would otherwise slip between the stand-ins.

    Pairs run from two copies of a text to two unrelated ones. There are as many again that join
    the texts of different new `rows`, since what is learnt of a pair carries over to any topic.

    A text with marked spans takes its tree, its marks and some words from one of the new `rows`.
    """
    preprocessor, rng = model.preprocessor, np.random.default_rng(0)
    if not (words := preprocessor.vocabulary.readable_words):
        return []
    ids, counts = np.arange(len(words))[None], np.ones((1, len(words)))
    if model.familiarity and len(centres := model.familiarity.centres):
        centres = rng.permutation(centres)[:_MOST].astype(np.float32)
        ids, counts = _as_sums(centres, preprocessor.vocabulary.lookup(words)[1])
    shares = (counts + 1e-9) / (counts + 1e-9).sum(1, keepdims=True)
    total = np.clip(_FOR_EACH_CENTRE * len(ids), _FEWEST, _MOST)
    topics = np.arange(total) % len(ids)
    draws = np.array([rng.choice(ids[n], _DRAWS, p=shares[n]) for n in topics])

    def tree(drawn: Iterable[int]) -> Tree:
        chain = Tree.chain(tuple(words[n] for n in dict.fromkeys(drawn)))
        reads_chains = ENCODERS[preprocessor.settings.encoder].trees == "dependency"
        return chain if reads_chains else binarized(chain)

    if preprocessor.marked_spans:
        shapes, shown = rng.integers(len(rows), size=total), {word.lower() for word in words}
        return [
            [_refilled(rows[row][0], [words[n] for n in drawn], shown, rng)]
            for row, drawn in zip(shapes, draws, strict=True)
        ]

    if preprocessor.texts == 2:
        is_shared = rng.random(draws.shape) < rng.uniform(-0.5, 1, (total, 1))
        seconds = np.where(is_shared, draws, rng.permutation(draws))
        picks = {(a, b) for a, b in rng.integers(len(rows), size=(total, 2)).tolist() if a != b}
        drawn_pairs = [[tree(a), tree(b)] for a, b in zip(draws, seconds, strict=True)]
        return drawn_pairs + [[rows[a][0], rows[b][1]] for a, b in sorted(picks)]

    # A text with the words of two topics has both their labels, so it would deny the new one.
    lenders = [] if model.fitted_task.label_kind == SETS else rows
    examples, lent = [], _words_to_lend(lenders, words)
    for drawn in draws:
        own = list(dict.fromkeys(drawn))
        length = rng.integers(min(_FEWEST_WORDS, len(own)), len(own) + 1)
        borrowed = rng.choice(lent, rng.integers(_MOST_BORROWED + 1)).tolist() if len(lent) else []
        examples.append([tree([*own[:length], *borrowed])])
    return examples


def _refilled(tree: Tree, drawn: Sequence[str], shown: Set[str], rng: np.random.Generator) -> Tree:
    """Puts drawn words in the place of a tree's own, of which some of the `shown` ones stay."""
    stays = rng.random(len(tree.words)) < rng.uniform(0, _MOST_KEPT)
    words = [
        word if may_stay and word.lower() in shown else other
        for word, may_stay, other in zip(tree.words, stays, itertools.cycle(drawn))
    ]
    return tree.replace(words=words, text="")


def _words_to_lend(rows: Examples, words: Sequence[str]) -> Int[np.ndarray, " uses"]:
    """Returns the place of each of the `words`, once for each row that has it.

    A word that most rows have is left out, since it is what they are meant to teach.
    """
    counts = collections.Counter(word for [tree] in rows for word in tree.word_set)
    uses = np.array([counts[word.lower()] for word in words])
    return np.repeat(np.arange(len(words)), np.where(2 * uses > len(rows), 0, uses))


def _as_sums(
    centres: Float[np.ndarray, "centres dim"], vectors: Float[np.ndarray, "words dim"]
) -> tuple[Int[np.ndarray, "centres picks"], Float[np.ndarray, "centres picks"]]:
    """Returns the words whose vectors add up to each centre, and how much of each, by pursuit."""
    # Whitening keeps the directions that all words share from deciding the picks.
    variances, axes = np.linalg.eigh(vectors.T @ vectors)
    whitening = axes / np.sqrt(variances + (variances.mean() or 1) / 10)
    vectors, residuals = vectors @ whitening, centres @ whitening
    directions, lengths = unit_rows(vectors), np.linalg.norm(vectors, axis=1)

    ids = np.zeros((len(centres), _WORDS_OF_A_CENTRE), int)
    amounts = np.zeros(ids.shape)
    for start in range(0, len(centres), _CENTRES_AT_ONCE):
        rows = slice(start, start + _CENTRES_AT_ONCE)
        for step in range(_WORDS_OF_A_CENTRE):
            products = residuals[rows] @ directions.T
            ids[rows, step], amounts[rows, step] = products.argmax(1), products.max(1).clip(0)
            residuals[rows] -= amounts[rows, step, None] * directions[ids[rows, step]]
    return ids, amounts / np.where(lengths > 0, lengths, 1)[ids]
