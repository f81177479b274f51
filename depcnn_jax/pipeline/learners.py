"""From the training and dev parts to a calibrated network or linear baseline."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from depcnn_jax.data.preprocessor import Preprocessor
from depcnn_jax.inference import forward
from depcnn_jax.inference.model import Model
from depcnn_jax.models.network import Network, Params, build_network
from depcnn_jax.pipeline.inputs import EncodedPart, Inputs, ParsedPart
from depcnn_jax.storage import digest
from depcnn_jax.tasks.base import Logits, Scores, Task
from depcnn_jax.training.loop import Diverged, TrainingLoop, TrainResult
from depcnn_jax.training.trainer import TrainingSet

log = logging.getLogger(__name__)


class LearnerOutput(NamedTuple):
    """What a network or a baseline hands on to be scored.

    Attributes:
        task: The task, calibrated on dev.
        parts: Train, dev and test.
        logits: Those of dev and of test.
        metrics: The start of `metrics.json`.
        model: The trained network, if it is one.
    """

    task: Task
    parts: Sequence[ParsedPart]
    logits: Sequence[Logits]
    metrics: dict[str, Any]
    model: Model | None = None


def run_to_the_end(member: int, loop: TrainingLoop) -> None:
    collections.deque(loop.run(), maxlen=0)


def learn_network(
    inputs: Inputs,
    preprocessor: Preprocessor,
    train: EncodedPart,
    dev: EncodedPart,
    run: Callable[[int, TrainingLoop], None] = run_to_the_end,
    rescue: Callable[[Model], None] | None = None,
) -> tuple[Model, list[TrainResult]]:
    """Trains each member of the ensemble, and returns the calibrated model with their results.

    Args:
        run: Takes a member's loop to its end, as a batch job does with checkpoints.
        rescue: If training diverges, is given the model of the best epochs before that.
    """
    task, settings = inputs.task.fit(train.examples), inputs.settings
    untrained = Model(task, inputs.parser, preprocessor, [])
    network = build_network(preprocessor, task.head(settings.model))
    data = TrainingSet(train.dataset, np.asarray(task.targets(train.examples)), task)

    def evaluate(network: Network, params: Params) -> Scores:
        logits = forward.logits(network, [jax.device_put(params)], dev.dataset)
        return score(task.calibrate(dev.examples, logits), dev, logits)

    results = list[TrainResult]()
    for member in range(settings.ensemble):
        if settings.ensemble > 1:
            log.info("Member %d, of 0 to %d", member, settings.ensemble - 1)
        seed = member_seed(settings.seed, member)
        loop = TrainingLoop(network, preprocessor, data, evaluate, settings.train, seed)
        try:
            run(member, loop)
        except Diverged:
            if rescue and (kept := [*results, *filter(None, [loop.result()])]):
                rescue(calibrated(untrained, kept, dev))
            raise
        results += filter(None, [loop.result()])
    return calibrated(untrained, results, dev), results


def member_seed(seed: int, number: int) -> int:
    """The first member is the single model, and ensembles of different seeds share none."""
    return int(digest([seed, number])[:8], 16) if number else seed


def calibrated(untrained: Model, results: Sequence[TrainResult], dev: EncodedPart) -> Model:
    """Returns the model with these members, and with its task calibrated to them on dev."""
    model = dataclasses.replace(untrained, members=[result.params for result in results])
    task = model.fitted_task.calibrate(dev.examples, model.logits(dev.dataset))
    return dataclasses.replace(model, fitted_task=task)


def score(task: Task, part: ParsedPart, logits: Logits, name: str = "") -> Scores:
    return task.scores_in_chunks([(part.examples, logits)], name)


def learn_baseline(name: str, inputs: Inputs, parts: Sequence[ParsedPart]) -> LearnerOutput:
    """Fits a linear baseline, whose `setting` is chosen on dev."""
    from depcnn_jax.baselines.linear import fit_baseline  # Takes a second to import.

    train, dev, test = parts
    task = inputs.task.fit(train.examples)
    fitted = fit_baseline(
        name,
        train.trees,
        task.targets(train.examples),
        dev.trees,
        lambda logits: float(np.mean(task.outcomes(dev.examples, logits))),
        task.outputs,
        inputs.settings.train.class_weights,
        inputs.settings.seed,
    )
    task = task.calibrate(dev.examples, fitted.dev_logits)
    metrics = {"dev": score(task, dev, fitted.dev_logits), "setting": fitted.setting}
    return LearnerOutput(task, parts, [fitted.dev_logits, fitted.logits(test.trees)], metrics)
