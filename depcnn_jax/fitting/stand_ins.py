"""Made-up texts that stand in for those that a model has learnt, since it keeps none of them.

A model has the centres of its training texts, and the words that several of those had. Each centre
is written as a sum of such words, and a stand-in is a draw from that sum, in no order.
"""

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.data.dataset import unit_rows
from depcnn_jax.inference.model import Model
from depcnn_jax.linear.features import Examples
from depcnn_jax.models.encoder import ENCODERS
from depcnn_jax.text.transforms import binarized
from depcnn_jax.text.tree import Tree

_FOR_EACH_CENTRE = 10
_FEWEST, _MOST = 200, 2000  # Stand-ins.
_WORDS_OF_A_CENTRE = 30
_DRAWS = 20  # Of which about two in three are distinct.
_CENTRES_AT_ONCE = 256


def stand_ins(model: Model, rows: Examples) -> list[list[Tree]]:
    """Returns examples with about the words of the model's training texts, topic by topic.

    Pairs run from two copies of a text to two unrelated ones. There are as many again that join
    the texts of different new `rows`, since what is learnt of a pair carries over to any topic.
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
    sides = [np.array([rng.choice(ids[n], _DRAWS, p=shares[n]) for n in topics])]
    if preprocessor.texts == 2:
        is_shared = rng.random((total, _DRAWS)) < rng.uniform(-0.5, 1, (total, 1))
        sides.append(np.where(is_shared, sides[0], rng.permutation(sides[0])))

    def tree(drawn: Int[np.ndarray, " draws"]) -> Tree:
        chain = Tree.chain(tuple(words[n] for n in dict.fromkeys(drawn)))
        reads_chains = ENCODERS[preprocessor.settings.encoder].trees == "dependency"
        return chain if reads_chains else binarized(chain)

    examples = [list(map(tree, example)) for example in zip(*sides, strict=True)]
    if preprocessor.texts == 2:
        picks = {(a, b) for a, b in rng.integers(len(rows), size=(total, 2)).tolist() if a != b}
        examples += ([rows[a][0], rows[b][1]] for a, b in sorted(picks))
    return examples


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
