"""The parts of `answer` and `dedupe` that run a saved model or a pretrained transformer."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from depcnn_jax.apps.matching import similarity, transformers
from depcnn_jax.apps.matching.model_pool import ModelPool, kept
from depcnn_jax.apps.matching.pool import Pool
from depcnn_jax.inference.model import Model
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.tasks.matching import Duplicates
from depcnn_jax.transformer.pretrained import Pretrained
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Text, Tree


def encode(matcher: Model | Pretrained, trees: Sequence[Tree], keep: bool) -> Pool:
    if isinstance(matcher, Pretrained):
        return transformers.SentencePool(matcher, trees, keep)
    return ModelPool(matcher, trees, keep)


def own_threshold(matcher: Model | Pretrained, command: str) -> float | None:
    if isinstance(matcher, Model):
        return matcher.require(Duplicates, f"`{command}`").threshold
    if not isinstance(matcher, Pretrained):
        raise UserError(
            f"the model is {matcher!r:.60}; give one from load or load_transformer, or None"
        )
    if matcher.architecture.labels:
        raise UserError(
            f"`{command}` needs a sentence encoder as its model, and this is a classifier or a "
            "cross-encoder; name one such as hf:sentence-transformers/all-MiniLM-L6-v2, and "
            "give a cross-encoder to `answer` as its reranker"
        )
    return transformers.THRESHOLDS[command]


def check_kinds(classifier: Model | None, reranker: Pretrained | None) -> None:
    if reranker and not (
        isinstance(reranker, Pretrained) and len(reranker.architecture.labels) == 1
    ):
        raise UserError(
            "the reranker must be a cross-encoder with one output; name one such as "
            "hf:cross-encoder/ms-marco-MiniLM-L6-v2"
        )
    if classifier:
        classifier.require(Classify, "the classifier of `answer`")


def for_reranker(reranker: Pretrained, texts: Sequence[Text]) -> Pool:
    return transformers.CrossEncoderPool(reranker, similarity.PARSER.parse(texts))


def type_probabilities(
    classifier: Model, trees: Sequence[Tree], keep: bool
) -> Float[np.ndarray, "texts types"]:
    def run() -> np.ndarray:
        logits = classifier.logits(classifier.preprocessor.read(list(zip(trees))))
        return classifier.require(Classify, "`answer`").probabilities(logits)

    return kept(classifier, trees, run) if keep else run()
