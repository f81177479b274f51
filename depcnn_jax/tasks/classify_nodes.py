"""A class for every node of a tree, as in the Stanford Sentiment Treebank."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.data.labels import class_ids
from depcnn_jax.errors import UserError
from depcnn_jax.models.encoder import ENCODERS, has_node_vectors
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import register_task
from depcnn_jax.tasks.classify import Classify
from depcnn_jax.text.brackets import word_spans
from depcnn_jax.text.example import Example
from depcnn_jax.text.tree import Tree


@register_task("classify_nodes")
class ClassifyNodes(Classify):
    """Learns from all of a text's labelled brackets in one pass, and is scored at the root.

    A node takes the label of the bracket that holds just its words, so the encoder may read the
    file's own trees or any parser's.
    """

    labels_nodes = True
    options = tuple(key for key in Classify.options if key != "data.phrases")
    baselines = ()
    use = "classifies single texts and each node of their trees, with `predict`"
    suggestions = ("{depcnn} predict {model} --input=NEW.trees",)

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        name, stock = settings.model.encoder, [n for n in ENCODERS if ENCODERS[n].is_recursive]
        if name not in stock and not (
            name in ENCODERS.plugins and has_node_vectors(ENCODERS[name])
        ):
            raise UserError(f"{name} has no vector for each subtree; use {', '.join(stock)}")
        if settings.parser == "chain" or settings.model.trees != "parsed":
            raise UserError("labels on nodes need real trees; name a parser, or use given")
        return super().from_settings(settings)

    def survey(self, examples: Sequence[Example]) -> Self:
        task = super().survey(examples)
        if not any(len(task._labelled_spans(example)) > 1 for example in examples):
            raise UserError(
                f"{examples[0].source} labels no node but the root; use a .trees file whose inner "
                "brackets carry classes, or --config=classify"
            )
        return task

    def node_targets(self, example: Example, tree: Tree) -> Int[np.ndarray, " nodes"]:
        labels = self._labelled_spans(example)
        return np.array([labels.get(span, -1) for span in word_spans(tree)], np.int32)

    def weights(self, targets: Int[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        weights = np.zeros(len(targets), np.float32)
        weights[targets >= 0] = super().weights(targets[targets >= 0])
        return weights

    def _labelled_spans(self, example: Example) -> dict[tuple[int, int], int]:
        if not isinstance(tree := example.text, Tree) or not tree.is_a("constituency"):
            return {}
        labels = zip(word_spans(tree), class_ids(tree.tags, self.classes), strict=True)
        whole = {(0, len(tree.tokens)): int(self.targets([example])[0])}
        return {span: label for span, label in labels if label >= 0} | whole
