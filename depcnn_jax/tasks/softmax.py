"""What all tasks with one class an example share: softmax, cross-entropy and a temperature."""

from collections.abc import Iterable, Sequence
from typing import ClassVar, Self

import jax
import numpy as np
import optax
from jaxtyping import Array, Float, Int

from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.labels import CLASSES, label_key
from depcnn_jax.settings import TEXT_BASELINES, RunSettings
from depcnn_jax.tasks.base import Logits, Scores
from depcnn_jax.tasks.decoding import ClassDecoder
from depcnn_jax.tasks.evaluation.calibration import fit_temperature
from depcnn_jax.tasks.evaluation.metrics import ClassScorer, PairScorer
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.trees.errors import UserError


class SoftmaxTask(ProbabilityTask, ClassDecoder):
    """Gives a probability to each class.

    Attributes:
        class_weights: Whether each class's examples have the same weight in total.
        label_smoothing: The proportion of each target that is spread evenly over all classes.
    """

    class_weights: bool = False
    label_smoothing: float = 0.0

    stratified = True
    label_kind = CLASSES
    outcomes_are_proportions = True
    explained_as = "the log-odds of the predicted class"
    options: ClassVar[tuple[str, ...]] = (
        *ProbabilityTask.options,
        "train.class_weights",
        "train.label_smoothing",
    )
    learners: ClassVar[tuple[str, ...]] = TEXT_BASELINES

    @classmethod
    def from_settings(cls, settings: RunSettings) -> Self:
        task, train = super().from_settings(settings), settings.train
        return task.replace(
            class_weights=train.class_weights, label_smoothing=train.label_smoothing
        )

    def check_variety(self, examples: Sequence[Example]) -> None:
        labels = [example.label for example in examples]
        source = examples[0].source
        if len({label_key(label, self.exact_labels) for label in labels}) < 2:
            remedy = "add rows of another"
            if len(set(labels)) > 1:
                remedy += ", or keep its spellings apart with --config.data.exact_labels"
            raise UserError(f"{source} has only the class {labels[0]!r}; {remedy}")

    def collect_classes(self, examples: Sequence[Example]) -> Self:
        labels = [example.label for example in examples]
        return self.replace(classes=self.names_of(labels, examples[0].source))

    def knows_label(self, example: Example) -> bool:
        return self.class_ids([example.label]) != [-1]

    def targets(self, examples: Sequence[Example]) -> Int[np.ndarray, " examples"]:
        """Returns each example's class, or -1 for a label that is none."""
        return np.array(self.class_ids(example.label for example in examples), np.int32)

    def weights(self, targets: Int[np.ndarray, " examples"]) -> Float[np.ndarray, " examples"]:
        if not self.class_weights:
            return super().weights(targets)
        counts = np.bincount(targets)
        return (len(targets) / np.count_nonzero(counts) / counts[targets]).astype(np.float32)

    def loss(
        self, logits: Float[Array, "examples classes"], targets: Int[Array, " examples"]
    ) -> Float[Array, " examples"]:
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        smoothing = self.label_smoothing
        if not smoothing:
            return losses
        return (1 - smoothing) * losses - smoothing * jax.nn.log_softmax(logits).mean(1)

    def negative_log_likelihood(
        self, logits: Float[Array, "examples classes"], targets: Int[Array, " examples"]
    ) -> Float[Array, ""]:
        return self.replace(label_smoothing=0.0).loss(logits, targets).sum()

    def calibrate(self, examples: Sequence[Example], logits: Logits) -> Self:
        tempered = self.replace(temperature=fit_temperature(logits, self.targets(examples)))
        return tempered.choose_thresholds(examples, logits)

    def explained(
        self, logits: Float[Array, "examples classes"], final: Float[Array, "examples classes"]
    ) -> Float[Array, " examples"]:
        """Returns the log-odds of the predicted class."""
        chosen = jax.nn.one_hot(final.argmax(1), self.outputs, dtype=bool)
        logits /= self.temperature
        return logits.sum(1, where=chosen) - jax.nn.logsumexp(logits, 1, where=~chosen)

    def scorer(self) -> ClassScorer | PairScorer:
        return ClassScorer(self.classes, exact_labels=self.exact_labels)

    def scores(self, examples: Sequence[Example], logits: Logits) -> Scores:
        return self.scores_in_chunks([(examples, logits)])

    def scores_in_chunks(
        self, chunks: Iterable[tuple[Sequence[Example], Logits]], name: str = ""
    ) -> Scores:
        scorer = self.scorer()
        for examples, logits in chunks:
            scorer.add(examples, self.probabilities(logits))
        if name and isinstance(scorer, ClassScorer):
            scorer.report_unknown(name)
        return scorer.scores()

    def outcomes(self, examples: Sequence[Example], logits: Logits) -> list[float]:
        rows = self.probabilities(logits)
        right = (rows.argmax(1) == self.targets(examples)) & ~np.isnan(rows).any(1)
        return right.astype(float).tolist()

    def errors(self, examples: Sequence[Example], logits: Logits) -> Int[np.ndarray, " wrong"]:
        """Returns the places of the wrong predictions, the most confident first."""
        predictions = self.probabilities(logits).argmax(1)
        confidence = self.confidence(logits)
        wrong = np.flatnonzero((predictions != self.targets(examples)) & (confidence > 0))
        return wrong[np.argsort(-confidence[wrong], kind="stable")]

    def shown_label(self, example: Example) -> str:
        return self.spelt_as_classes([example.label])[0]
