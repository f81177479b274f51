"""What `answer` and `dedupe` can compare texts with: a model, a sentence encoder, or neither.

JAX takes longer to import than a small file does to compare, so `trained.py` is imported on use.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

from depcnn_jax.apps.matching import similarity
from depcnn_jax.apps.matching.pool import Pool, SimilarityPool
from depcnn_jax.inputs.parsers.base import Parser
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

if TYPE_CHECKING:
    from depcnn_jax.inference.model import Model
    from depcnn_jax.transformer.pretrained import Pretrained

Matcher: TypeAlias = "Model | Pretrained | None"


def encode(matcher: Matcher, trees: Sequence[Tree], keep: bool = False) -> Pool:
    """Makes a pool of texts. With `keep`, a network's work is stored in the cache."""
    if matcher is None:
        return SimilarityPool(trees)
    from depcnn_jax.apps.matching import trained

    return trained.encode(matcher, trees, keep)


def parser_of(matcher: Matcher) -> Parser:
    """Only a saved model has one of its own."""
    return getattr(matcher, "parser", similarity.PARSER)


def choose_threshold(matcher: Matcher, threshold: float | None, command: str) -> float:
    """Returns the caller's threshold, or else the matcher's own. Refuses one of another kind."""
    default: float | None = similarity.THRESHOLDS[command]
    if matcher is not None:
        from depcnn_jax.apps.matching import trained

        default = trained.own_threshold(matcher, command)
    threshold = default if threshold is None else threshold
    if threshold is None or not 0 <= threshold <= 1:
        raise UserError(f"the threshold is {threshold}; make it from 0 to 1")
    return threshold
