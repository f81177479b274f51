"""What every learner returns, and the calibration and scoring that they share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.inference.component import Component
from depcnn_jax.inference.familiarity import Familiarity
from depcnn_jax.inference.model import Model
from depcnn_jax.tasks.base import Logits, Scores, Task
from depcnn_jax.training.loop import TrainResult

# A student is sure of any texts from no class that its pool had, so its confidence says less.
_CONFIDENCE_OF_A_STUDENT = 0.25


class Fitted(NamedTuple):
    """A model, and how it came about.

    Attributes:
        model: The model, calibrated on dev.
        dev_logits: Its logits on dev, from before it learnt from dev, if it did.
        choices: What dev chose, for `metrics.json`: the `epoch`, a `setting`, a blend's `shares`.
            It also has any `warning` about the encoder.
        trainings: The training of each of its networks.
    """

    model: Model
    dev_logits: Logits
    choices: dict[str, Any]
    trainings: Sequence[TrainResult] = ()


def calibrated(model: Model, dev: Part) -> tuple[Model, Logits]:
    """Returns the model with its task calibrated on dev, and dev's logits."""
    logits = model.logits(dev.texts)
    return model.replace(fitted_task=model.fitted_task.calibrate(dev.examples, logits)), logits


def with_familiarity(
    fitted: Fitted, train: Part, dev: Part, earlier: Familiarity | None = None
) -> Fitted:
    """Notes which texts the model is familiar with, on a scale that dev sets."""
    if not dev.examples:  # Beside rows that were learnt, every new one would be strange.
        return fitted
    task = fitted.model.fitted_task
    weight = _CONFIDENCE_OF_A_STUDENT if train.has_taught_rows else 1.0
    texts = train.labelled.texts
    familiarity = Familiarity.fit(task, texts, dev.texts, fitted.dev_logits, earlier, weight)
    return fitted._replace(model=fitted.model.replace(familiarity=familiarity))


def scaled(components: Sequence[Component], factor: float) -> list[Component]:
    return [component.with_weight(factor * component.weight) for component in components]


def score(task: Task, part: Part, logits: Logits, name: str = "") -> Scores:
    """Scores a part. Given its `name`, it may warn about labels that training never saw."""
    if not part.examples:
        return {}
    return task.scores_in_chunks([(part.examples, logits)], name)
