"""What `answer` and `dedupe` can compare texts with: a model, a sentence encoder, or neither."""

from collections.abc import Sequence

from depcnn_jax.apps.matching import similarity, transformers
from depcnn_jax.apps.matching.pool import ModelPool, Pool, SimilarityPool
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.parsers.base import Parser
from depcnn_jax.tasks.matching import Duplicates
from depcnn_jax.transformer.pretrained import Pretrained
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

Matcher = Model | Pretrained | None


def encode(matcher: Matcher, trees: Sequence[Tree], keep: bool = False) -> Pool:
    """Makes a pool of texts. With `keep`, a network's work is stored in the cache."""
    if isinstance(matcher, Pretrained):
        return transformers.SentencePool(matcher, trees, keep)
    return ModelPool(matcher, trees, keep) if matcher else SimilarityPool(trees)


def parser_of(matcher: Matcher) -> Parser:
    return matcher.parser if isinstance(matcher, Model) else similarity.PARSER


def choose_threshold(matcher: Matcher, threshold: float | None, command: str) -> float:
    """Returns the caller's threshold, or else the matcher's own. Refuses one of another kind."""
    default: float | None = similarity.THRESHOLDS[command]
    if isinstance(matcher, Pretrained):
        if matcher.architecture.labels:
            raise UserError(
                f"`{command}` needs a sentence encoder as its model, and this is a classifier or a "
                "cross-encoder; name one such as hf:sentence-transformers/all-MiniLM-L6-v2, and "
                "give a cross-encoder to `answer` as its reranker"
            )
        default = transformers.THRESHOLDS[command]
    elif isinstance(matcher, Model):
        default = matcher.require(Duplicates, f"`{command}`").threshold
    elif matcher is not None:
        raise UserError(
            f"the model is {matcher!r:.60}; give one from load or load_transformer, or None"
        )
    threshold = default if threshold is None else threshold
    if threshold is None or not 0 <= threshold <= 1:
        raise UserError(f"the threshold is {threshold}; make it from 0 to 1")
    return threshold
