"""When a model that `calibrate` has saved gives no prediction."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from depcnn_jax.tasks.decoding import Decoder, Logits, ProbabilityDecoder, SetDecoder


@dataclasses.dataclass(frozen=True)
class Abstention:
    """A promised error rate, and the thresholds that keep it.

    Attributes:
        max_error: It is None once the weights have been rounded, which voids the promise.
        out_of_scope: The label of texts that should get no answer, or "". If it is one of the
            model's classes, predicting it is no answer either.
    """

    max_error: float | None
    min_confidence: float = 0.0
    min_familiarity: float = 0.0
    out_of_scope: str = ""

    def refusals(
        self, task: Decoder, logits: Logits, familiarity: Float[np.ndarray, " examples"] | None
    ) -> dict[str, Bool[np.ndarray, " examples"]]:
        """Marks the examples that get no prediction, by the reason."""
        refusals = {"low_confidence": confidence(task, logits) < self.min_confidence}
        if familiarity is not None:
            refusals["unfamiliar"] = familiarity < self.min_familiarity
        return refusals | {"out_of_scope": self.is_out_of_scope(task, logits)}

    def is_out_of_scope(self, task: Decoder, logits: Logits) -> Bool[np.ndarray, " examples"]:
        """Marks the examples for which the model itself predicts that label."""
        if not isinstance(task, ProbabilityDecoder) or -1 in task.class_ids([self.out_of_scope]):
            return np.zeros(len(logits), bool)
        [label], rows = task.class_ids([self.out_of_scope]), task.probabilities(logits)
        if isinstance(task, SetDecoder):
            return rows[:, label] >= task.thresholds[label]
        return rows.argmax(1) == label


def can_abstain(task: Decoder) -> bool:
    return task.has_confidence or isinstance(task, SetDecoder)


def confidence(task: Decoder, logits: Logits) -> Float[np.ndarray, " examples"]:
    """Returns the probability that each prediction is right, which for a set is as a whole."""
    if isinstance(task, SetDecoder):
        rows = task.probabilities(np.nan_to_num(logits))
        return np.where(rows >= task.thresholds, rows, 1 - rows).prod(1)
    probabilities = task.confidence(logits)
    assert probabilities is not None
    return probabilities
