"""Trains a network, or an ensemble of them."""

import dataclasses
import functools
import itertools
import logging
import math

import jax
import numpy as np

from depcnn_jax.data.preprocessor import Preprocessor
from depcnn_jax.inference import forward
from depcnn_jax.models.contract import quick_fault
from depcnn_jax.models.encoder import ENCODERS, encoder_fields
from depcnn_jax.models.network import Network, Params, build_network, init_params
from depcnn_jax.models.transfer import frozen_part, transferred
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
from depcnn_jax.settings import ModelSettings
from depcnn_jax.storage import digest
from depcnn_jax.tasks.base import Scores, Task
from depcnn_jax.training.cohort import cohort_size
from depcnn_jax.training.loop import Diverged, TrainingLoop, TrainResult
from depcnn_jax.training.trainer import TrainingSet

log = logging.getLogger(__name__)

_GENTLE_STEPS = 300  # Adam's first steps are of full size, and would undo what a model knows.


def training_set(task: Task, train: Part) -> TrainingSet:
    dataset, weights = train.texts.dataset, weights_of(train.examples)
    if not task.labels_nodes:
        return TrainingSet(dataset, np.asarray(task.targets(train.examples)), task, weights)
    trees = (train.texts.preprocessor.seen(tree) for [tree] in train.texts.trees)
    by_text = zip(map(task.node_targets, train.examples, trees), dataset.lengths, strict=True)
    targets = np.concatenate([own[:length] for own, length in by_text])
    return TrainingSet(dataset, targets, task, np.repeat(weights, dataset.lengths))


def plugin_fault(network: Network, preprocessor: Preprocessor) -> str:
    """Runs the quick part of `check_encoder` on a user's encoder, once for all its runs."""
    if preprocessor.settings.encoder not in ENCODERS.plugins:
        return ""
    return quick_fault(network.encoder, network.embedding.width(preprocessor.vocabulary.dim))


def _announce_plugin(settings: ModelSettings) -> None:
    """A field that is named as a stock key gets that key's value, whoever set it."""
    values, defaults = vars(settings), encoder_fields(settings.encoder)
    for name in (name for name in defaults if values.get(name, defaults[name]) != defaults[name]):
        message = "%s gets the config's model.%s=%s, and not its field's default, %s"
        log.warning(message, settings.encoder, name, values[name], defaults[name])


def training_loops(inputs: Inputs, train: Part, dev: Part) -> list[TrainingLoop]:
    """Returns a loop for each member of the ensemble."""
    settings, task = inputs.settings, untrained(inputs, train).fitted_task
    preprocessor = train.texts.preprocessor
    network = build_network(preprocessor, task.head(settings.model))
    if settings.model.encoder in ENCODERS.plugins:
        _announce_plugin(settings.model)
    if fault := plugin_fault(network, preprocessor):
        log.warning("%s", fault)
    data = training_set(task, train)
    dev_batches = functools.cache(lambda: jax.device_put([*forward.packed(dev.texts.dataset)]))

    def evaluate(network: Network, params: Params) -> Scores:
        logits = forward.logits(network, [jax.device_put(params)], dev.texts.dataset, dev_batches())
        return score(task.calibrate(dev.examples, logits), dev, logits)

    seeds = (member_seed(settings.seed, member) for member in range(settings.ensemble))
    loops = [TrainingLoop(network, preprocessor, data, evaluate, settings.train, s) for s in seeds]
    for loop, source in zip(
        loops, itertools.cycle(inputs.source.members if inputs.source else ()), strict=False
    ):
        _start_from(loop, source, keeps_head=bool(inputs.earlier))
    return loops


def _start_from(loop: TrainingLoop, source: Params, keeps_head: bool) -> None:
    network, preprocessor, settings = loop.network, loop.preprocessor, loop.settings
    fresh = init_params(network, preprocessor, jax.random.key(loop.seed))
    loop.start = transferred(fresh, source, keeps_head)
    loop.frozen = frozen_part(network, preprocessor, loop.start, settings.freeze_encoder)
    if keeps_head and not settings.warmup_epochs:
        epochs = _GENTLE_STEPS / math.ceil(len(loop.data.dataset) / settings.batch_size)
        loop.settings = dataclasses.replace(settings, warmup_epochs=epochs)


def learn_network(
    inputs: Inputs, train: Part, dev: Part, supervision: Supervision
) -> LearnerOutput:
    """Trains each member of the ensemble, and calibrates them as one model."""
    blank, loops = untrained(inputs, train), training_loops(inputs, train, dev)
    size, results = cohort_size(inputs.settings.job), list[TrainResult]()
    for member, loop in enumerate(loops):
        if member % size == 0 and len(cohort := loops[member : member + size]) > 1:
            log.info("Training %d members together", len(cohort))
            supervision.run_together(dict(enumerate(cohort, member)))
        if len(loops) > 1:
            log.info("Member %d, of 0 to %d", member, len(loops) - 1)
        try:
            supervision.run(member, loop)
        except Diverged:
            if supervision.rescue and (kept := [*results, *filter(None, [loop.result()])]):
                supervision.rescue(calibrated(with_members(blank, kept), dev)[0])
            raise
        results += filter(None, [loop.result()])
    model, logits = calibrated(with_members(blank, results), dev)
    fault = plugin_fault(loops[0].network, loops[0].preprocessor)
    choices = {"epoch": results[0].epoch} | ({"warning": fault} if fault else {})
    return LearnerOutput(model, logits, choices, results)


def member_seed(seed: int, number: int) -> int:
    """The first member is the single model, and ensembles of different seeds share none."""
    return int(digest([seed, number])[:8], 16) if number else seed
