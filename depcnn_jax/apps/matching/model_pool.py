"""Pairs scored by a trained model of duplicates."""

import functools
import hashlib
import logging
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import jax
import numpy as np
import scipy.special
from jaxtyping import Float

from depcnn_jax.apps.matching import similarity
from depcnn_jax.apps.matching.pool import Pool, SimilarityPool, cached
from depcnn_jax.apps.matching.recall import Points
from depcnn_jax.apps.matching.similarity import Rows, Scores
from depcnn_jax.inference.model import Model
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.sparse import SparseRows
from depcnn_jax.tasks.matching import Duplicates
from depcnn_jax.trees.tree import Tree

if TYPE_CHECKING:
    from depcnn_jax.apps.matching.tfidf import Recall

log = logging.getLogger(__name__)


class ModelPool(Pool):
    """Texts as a duplicates model sees them, which scores them as in `predict`."""

    def __init__(self, model: Model, trees: Sequence[Tree], keep: bool) -> None:
        self._model = model
        preprocessor = model.preprocessor
        super().__init__([tree for [tree] in preprocessor.read(list(zip(trees))).trees])
        settings = preprocessor.settings
        [max_length] = preprocessor.max_lengths
        cut = sum(len(tree.tokens) > max_length for tree in trees)
        if cut and model.networks:
            log.warning(preprocessor.describe_cut(cut))

        def run() -> Float[np.ndarray, "members texts encoded"]:
            assert model.networks
            return model.networks.text_vectors(preprocessor.encode_singly(self.trees))

        embedder = preprocessor.vocabulary.embedder
        self._weight = settings.similarity_weight
        self._plain = None
        if self._weight:
            self._plain = SimilarityPool(similarity.PARSER.parse(self.trees), embedder)
        # A text's vector can be computed once only if no part of the model needs both texts' words.
        self._vectors = None
        reads_both = settings.overlap_embedding or settings.soft_matches or model.linear
        if not (reads_both or preprocessor.transformer.joint):
            self._vectors = kept(model, self.trees, run) if keep else run()

    def search_scores(
        self, rows: Rows, other: Self, others: Rows, top: int, least: float
    ) -> Scores:
        """Lowers a pair's log-odds by how far its likeness trails that of its best rival.

        Labelled pairs all look alike, so a model learns too little from them of how alike they are.
        """
        scores = self.scores(rows, other, others)
        if not (self._plain and other._plain):
            return scores
        alike = self._plain.likeness(rows, other._plain, others)
        best = np.zeros(len(self.trees))
        np.maximum.at(best, rows, alike)
        log_odds = scipy.special.logit(np.minimum(scores, 1 - 1e-8))
        lowered = scipy.special.expit(log_odds - self._weight * (best[rows] - alike))
        return np.where(alike == best[rows], scores, lowered.round(8))

    def points(self, other: Self) -> Points:
        if self._plain and other._plain:
            return self._plain.points(other._plain)
        return self._recall.known if other is self else self._recall.points(other.trees)

    def _scores(self, rows: Rows, other: Self, others: Rows, least: float) -> Scores:
        model = self._model
        pairs = [(self.trees[i], other.trees[j]) for i, j in zip(rows, others, strict=True)]
        if self._vectors is None or other._vectors is None or not model.networks:
            logits = model.logits(model.preprocessor.read(pairs))
        else:
            texts = [self._vectors[:, rows], other._vectors[:, others]]
            features = model.preprocessor.features(pairs)
            logits = model.networks.weight * model.networks.head_logits(texts, features)
        return model.require(Duplicates, "a pool").probabilities(logits)[:, 1]

    @functools.cached_property
    def _recall(self) -> "Recall":
        from depcnn_jax.apps.matching.tfidf import Recall  # scikit-learn is slow to import.

        return Recall(self.trees, self._model.preprocessor.vocabulary)


def kept(model: Model, trees: Sequence[Tree], compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Returns a model's output for some texts from the cache, computing it the first time."""
    weights = hashlib.sha256()
    for array in jax.tree.leaves([(c.weight, c.params) for c in model.components]):
        weights.update(np.asarray(array.data if isinstance(array, SparseRows) else array).tobytes())
    settings = model.preprocessor.settings
    plugin = ENCODERS.plugins.get(settings.encoder)
    texts = [(tree.words, tree.parents, tree.relations, tree.tags, tree.text) for tree in trees]
    described = [settings.to_dict(), model.fitted_task.to_dict(), plugin and plugin.source]
    return cached([weights.hexdigest(), described, texts], compute)
