"""What all learners share: their input and output, calibration and scoring."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from depcnn_jax.inference.model import Model
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.tasks.base import Logits, Scores, Task
from depcnn_jax.text.example import Example
from depcnn_jax.training.cohort import train_together
from depcnn_jax.training.loop import TrainingLoop, TrainResult


class LearnerOutput(NamedTuple):
    """What a learner hands on to be scored.

    Attributes:
        model: The model, calibrated on dev.
        dev_logits: Its logits on dev, from before it learnt from dev, if it did.
        choices: What dev chose, for `metrics.json`: the `epoch`, a `setting`, a blend's `shares`.
            It also has any `warning` about the encoder.
        results: The training of each of its networks.
        yardstick: The linear model that it is held against, if that was fitted on the way.
    """

    model: Model
    dev_logits: Logits
    choices: dict[str, Any]
    results: Sequence[TrainResult] = ()
    yardstick: Model | None = None


def run_to_the_end(member: int, loop: TrainingLoop) -> None:
    collections.deque(loop.run(), maxlen=0)


def run_all_to_the_end(loops: Mapping[int, TrainingLoop]) -> None:
    collections.deque(train_together({loop: loop.run() for loop in loops.values()}), maxlen=0)


class Supervision(NamedTuple):
    """How networks are trained.

    Attributes:
        run: Takes a member's loop to its end, as a batch job does with checkpoints.
        run_together: Does so for several members at once. Each is then `run` as well.
        rescue: If training diverges, is given the model of the best epochs before that.
    """

    run: Callable[[int, TrainingLoop], None] = run_to_the_end
    run_together: Callable[[Mapping[int, TrainingLoop]], None] = run_all_to_the_end
    rescue: Callable[[Model], None] | None = None


def untrained(inputs: Inputs, train: Part) -> Model:
    """Returns the model with its task fitted to the training part, and nothing learnt."""
    return Model(inputs.fit_task(train.examples), inputs.parser, train.texts.preprocessor, [])


def with_members(model: Model, results: Sequence[TrainResult]) -> Model:
    return dataclasses.replace(model, members=[result.params for result in results])


def calibrated(model: Model, dev: Part) -> tuple[Model, Logits]:
    """Returns the model with its task calibrated on dev, and dev's logits."""
    logits = model.logits(dev.texts)
    task = model.fitted_task.calibrate(dev.examples, logits)
    return dataclasses.replace(model, fitted_task=task), logits


def score(task: Task, part: Part, logits: Logits, name: str = "") -> Scores:
    return task.scores_in_chunks([(part.examples, logits)], name)


def weights_of(examples: Sequence[Example]) -> Float[np.ndarray, " examples"]:
    return np.array([example.weight for example in examples], np.float32)
