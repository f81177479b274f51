"""Classification of single texts, of ordered pairs, and of every node of a tree."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float, Int

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.labels import class_ids
from depcnn_jax.inputs.text.brackets import word_spans
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.models.encoder import has_node_vectors
from depcnn_jax.settings import BLEND, PAIR_BASELINES, RunSettings
from depcnn_jax.tasks.base import Logits, register_task
from depcnn_jax.tasks.evaluation.metrics import ClassScorer
from depcnn_jax.tasks.softmax import SoftmaxTask
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree


@register_task("classify")
class Classify(SoftmaxTask):
    """Gives each text one class.

    Attributes:
        negative: With `positive`, the classes that make up a derived two-class score.
        other_label: A class that `f1` leaves out. With one, `f1` is the main score.
    """

    negative: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    other_label: str = ""

    goals = ("accuracy", "f1", "likelihood")
    options = (
        *SoftmaxTask.options,
        *("data.phrases", "data.negative", "data.positive", "data.other_label"),
    )
    learners: ClassVar[tuple[str, ...]] = (*SoftmaxTask.learners, "svm_questions", BLEND)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.other_label:  # Accuracy would mostly tell how common that class is.
            object.__setattr__(self, "goals", tuple(dict.fromkeys(("f1", *self.goals))))
            object.__setattr__(self, "outcomes_are_proportions", False)

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        negative, positive = settings.data.negative, settings.data.positive
        are_names = all(isinstance(name, str) for name in (*negative, *positive))
        if bool(negative) != bool(positive) or not are_names:
            raise UserError(
                """give both data.negative and data.positive, as "('0','1')", or neither"""
            )
        if set(negative) & set(positive):
            raise UserError("data.negative and data.positive share a class; put it on one side")
        task, other = super().from_settings(settings), normalize(settings.data.other_label)
        return task.replace(negative=negative, positive=positive, other_label=other)

    def check_variety(self, examples: Sequence[Example]) -> None:
        super().check_variety(examples)
        labels = sorted({example.label for example in examples})
        if self.other_label and 0 not in class_ids(labels, [self.other_label], self.exact_labels):
            raise UserError(
                f"data.other_label is {self.other_label!r}, and {examples[0].source} has the "
                f"classes {', '.join(labels[:20])}; name one of them, or leave it empty"
            )

    def collect_classes(self, examples: Sequence[Example]) -> Self:
        task = super().collect_classes(examples)
        if -1 in task.class_ids([*self.negative, *self.positive]):
            raise UserError(
                f"data.negative and data.positive must name classes of {examples[0].source}, which "
                f"has {', '.join(task.classes[:20])}; set both to '()' for no two-class score"
            )
        return task

    def scorer(self) -> ClassScorer:
        return ClassScorer(
            self.classes, self.negative, self.positive, self.exact_labels, self.other_label
        )

    def outcomes(self, examples: Sequence[Example], logits: Logits) -> list[float]:
        if self.other_label:
            return self.scorer().f1_pseudo_values(examples, self.probabilities(logits))
        return super().outcomes(examples, logits)


@register_task("pair_classify")
class PairClassify(Classify):
    """Gives a pair one class, which may depend on the order of its texts."""

    roles = ("text1", "text2")
    options = tuple(key for key in Classify.options if key != "data.phrases")
    learners = (*PAIR_BASELINES, BLEND)


@register_task("classify_nodes")
class ClassifyNodes(Classify):
    """Learns from all of a text's labelled brackets in one pass, and is scored at the root.

    A node takes the label of the bracket that holds just its words, so the encoder may read the
    file's own trees or any parser's.
    """

    labels_nodes = True
    options = tuple(key for key in Classify.options if key != "data.phrases")
    learners = ()

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        name = settings.model.encoder
        recursive = [other for other in ENCODERS if ENCODERS[other].is_recursive]
        is_capable_plugin = name in ENCODERS.plugins and has_node_vectors(ENCODERS[name])
        if name not in recursive and not is_capable_plugin:
            raise UserError(f"{name} has no vector for each subtree; use {', '.join(recursive)}")
        if settings.parser == "chain" or settings.model.trees != "parsed":
            raise UserError("labels on nodes need real trees; name a parser, or use given")
        return super().from_settings(settings)

    def collect_classes(self, examples: Sequence[Example]) -> Self:
        task = super().collect_classes(examples)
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
        tree = example.text
        if not isinstance(tree, Tree) or not tree.is_a("constituency"):
            return {}
        labels = zip(word_spans(tree), self.class_ids(tree.tags), strict=True)
        whole = {(0, len(tree.tokens)): int(self.targets([example])[0])}
        return {span: label for span, label in labels if label >= 0} | whole
