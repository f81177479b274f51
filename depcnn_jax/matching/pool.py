"""Texts that are parsed and encoded once, to be scored in many pairs."""

import dataclasses
import hashlib
import logging
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.errors import UserError
from depcnn_jax.inference.forward import head_logits, text_vectors
from depcnn_jax.inference.model import Model
from depcnn_jax.models.encoder import ENCODERS
from depcnn_jax.storage import atomic, cache_dir, digest
from depcnn_jax.tasks.duplicates import Duplicates
from depcnn_jax.text.tree import Tree

log = logging.getLogger(__name__)

_FORMAT = 2
_PAIRS_AT_ONCE = 8192


@dataclasses.dataclass(frozen=True)
class Pool:
    """Texts, none of them empty, as a duplicates model sees them.

    Attributes:
        vectors: The encoder's output. There is none with the overlap embedding or soft matches,
            which need the words of both texts of a pair, nor with a linear model.
    """

    model: Model
    trees: Sequence[Tree]
    vectors: Float[np.ndarray, "members texts encoded"] | None

    @classmethod
    def encode(cls, model: Model, trees: Sequence[Tree], keep: bool = False) -> "Pool":
        """Encodes one or more texts. With `keep`, the result is stored in the cache."""
        preprocessor = model.preprocessor
        trees = [tree for [tree] in preprocessor.read(list(zip(trees))).trees]
        [max_length] = preprocessor.max_lengths
        if cut := sum(len(tree.tokens) > max_length for tree in trees) * bool(model.members):
            log.warning(preprocessor.describe_cut(cut))
        settings = preprocessor.settings
        if settings.overlap_embedding or settings.soft_matches or not model.members:
            return cls(model, trees, None)

        def run() -> np.ndarray:
            corpus = preprocessor.corpus(trees, max_length)
            return text_vectors(model.network, model.members, corpus)

        return cls(model, trees, kept(model, trees, run) if keep else run())

    def scores(
        self, rows: Int[np.ndarray, " pairs"], other: "Pool", others: Int[np.ndarray, " pairs"]
    ) -> Float[np.ndarray, " pairs"]:
        """Scores our texts against another pool's as `predict` would, but equal words score 1."""
        model, task, parts = self.model, self.model.require(Duplicates, "a pool"), [np.zeros(0)]
        for start in range(0, len(rows), _PAIRS_AT_ONCE):
            ours, theirs = (picks[start : start + _PAIRS_AT_ONCE] for picks in (rows, others))
            pairs = [(self.trees[i], other.trees[j]) for i, j in zip(ours, theirs, strict=True)]
            if self.vectors is None or other.vectors is None:
                logits = model.logits(model.preprocessor.read(pairs))
            else:
                texts = [self.vectors[:, ours], other.vectors[:, theirs]]
                features = model.preprocessor.features(pairs)
                logits = head_logits(model.network, model.members, texts, features)
            scores = task.probabilities(logits)[:, 1]
            parts.append(np.where([spelling(a) == spelling(b) for a, b in pairs], 1, scores))
        return np.concatenate(parts)


def spelling(tree: Tree) -> str:
    """Returns what two texts have in common if they differ only in case and spacing."""
    return " ".join(tree.tokens).casefold()


def kept(model: Model, trees: Sequence[Tree], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns a model's output for some texts from the cache, computing it the first time."""
    linear = [(m.weights.matrix.data, m.bias, m.share) for m in model.linear.values()]
    arrays = jax.tree.leaves([model.members, model.network_share, linear])
    weights = hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays))
    settings = model.preprocessor.settings
    plugin = ENCODERS.plugins.get(settings.encoder)
    texts = [(tree.words, tree.parents, tree.relations, tree.tags) for tree in trees]
    described = [settings.to_dict(), model.fitted_task.to_dict(), plugin and plugin.source]
    key = digest([_FORMAT, weights.hexdigest(), described, texts])
    path = cache_dir("encoded") / f"{key}.npy"
    try:
        return np.load(path)
    except (FileNotFoundError, ValueError, EOFError):  # Absent or damaged.
        result = compute()
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.save(file, result)
    return result


def choose_threshold(model: Model, threshold: float | None) -> float:
    """Returns the caller's threshold, or else the model's own."""
    threshold = model.threshold if threshold is None else threshold
    if threshold is None or not 0 <= threshold <= 1:
        raise UserError(f"the threshold is {threshold}; make it from 0 to 1")
    return threshold
