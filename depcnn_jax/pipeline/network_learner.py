"""Trains a network, or an ensemble of them."""

import logging

import jax
import numpy as np

from depcnn_jax.inference import forward
from depcnn_jax.models.network import Network, Params, build_network
from depcnn_jax.pipeline.inputs import Inputs, Part
from depcnn_jax.pipeline.learners import (
    LearnerOutput,
    Supervision,
    calibrated,
    score,
    untrained,
    weights_of,
    with_members,
)
from depcnn_jax.storage import digest
from depcnn_jax.tasks.base import Scores
from depcnn_jax.training.loop import Diverged, TrainingLoop, TrainResult
from depcnn_jax.training.trainer import TrainingSet

log = logging.getLogger(__name__)


def learn_network(
    inputs: Inputs, train: Part, dev: Part, supervision: Supervision
) -> LearnerOutput:
    """Trains each member of the ensemble, and calibrates them as one model."""
    blank, settings = untrained(inputs, train), inputs.settings
    task, preprocessor = blank.fitted_task, blank.preprocessor
    network = build_network(preprocessor, task.head(settings.model))
    targets = np.asarray(task.targets(train.examples))
    data = TrainingSet(train.texts.dataset, targets, task, weights_of(train.examples))

    def evaluate(network: Network, params: Params) -> Scores:
        logits = forward.logits(network, [jax.device_put(params)], dev.texts.dataset)
        return score(task.calibrate(dev.examples, logits), dev, logits)

    results = list[TrainResult]()
    for member in range(settings.ensemble):
        if settings.ensemble > 1:
            log.info("Member %d, of 0 to %d", member, settings.ensemble - 1)
        seed = member_seed(settings.seed, member)
        loop = TrainingLoop(network, preprocessor, data, evaluate, settings.train, seed)
        try:
            supervision.run(member, loop)
        except Diverged:
            if supervision.rescue and (kept := [*results, *filter(None, [loop.result()])]):
                supervision.rescue(calibrated(with_members(blank, kept), dev)[0])
            raise
        results += filter(None, [loop.result()])
    model, logits = calibrated(with_members(blank, results), dev)
    return LearnerOutput(model, logits, {"epoch": results[0].epoch}, results)


def member_seed(seed: int, number: int) -> int:
    """The first member is the single model, and ensembles of different seeds share none."""
    return int(digest([seed, number])[:8], 16) if number else seed
