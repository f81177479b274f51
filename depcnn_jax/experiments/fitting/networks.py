"""Trains a network, or an ensemble of them."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence

import jax
import numpy as np

from depcnn_jax.experiments.contract import quick_fault
from depcnn_jax.experiments.fitting.fitted import Fitted, calibrated, score
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.joins import with_joined_texts
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.fitting.precision import with_chosen_dtype
from depcnn_jax.experiments.fitting.vectorized import max_vmapped_runs, train_together
from depcnn_jax.inference.building import build_network
from depcnn_jax.inference.component import FeatureBatch
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks, feature_batches
from depcnn_jax.inference.readings import Readings
from depcnn_jax.inputs.preprocessor import Preprocessor
from depcnn_jax.models.catalog import ENCODERS, encoder_fields
from depcnn_jax.models.network import Network, Params
from depcnn_jax.settings import BLEND, ModelSettings
from depcnn_jax.support import hosts
from depcnn_jax.support.progress import progress
from depcnn_jax.support.storage import digest
from depcnn_jax.tasks.base import Scores, Task
from depcnn_jax.training.loop import Diverged, Signalled, Stage, TrainingLoop, TrainResult
from depcnn_jax.training.objective import TrainingSet
from depcnn_jax.training.progress import Checkpointer
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

MIN_DEV_IN_A_BLEND = 20  # Fewer rows can choose neither a network's epoch nor its weight.


class TrainingFailed(UserError):
    """Training diverged. `model` is that of the best epochs before, if any had ended."""

    def __init__(self, message: str, model: Model | None = None) -> None:
        super().__init__(message)
        self.model = model


def fit_networks(
    inputs: Inputs, train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
) -> Fitted:
    """Trains each member of the ensemble, and calibrates them as one model."""
    blank, loops = inputs.blank_model(train), training_loops(inputs, train, dev, checkpointers)
    group_size = max_vmapped_runs(inputs.settings)
    try:
        for member, loop in enumerate(loops):
            if member % group_size == 0 and len(group := loops[member : member + group_size]) > 1:
                train_together(group.copy)
            if len(loops) > 1:
                log.info("Member %d, of 0 to %d", member, len(loops) - 1)
            loop.run()
    except Diverged as error:
        trainings = _results(loops[: member + 1])
        best = calibrated(with_networks(blank, trainings), dev)[0] if trainings else None
        raise TrainingFailed(str(error), best) from None

    trainings = _results(loops)
    model, dev_logits = calibrated(with_networks(blank, trainings), dev)
    choices: dict = {"epoch": trainings[0].epoch}
    if model.networks and (fault := _plugin_fault(model.networks.network, model.preprocessor)):
        choices["warning"] = fault
    return Fitted(model, dev_logits, choices, trainings)


def training_loops(
    inputs: Inputs, train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
) -> list[TrainingLoop]:
    """Returns a loop for each member of the ensemble."""
    settings, preprocessor = inputs.settings, train.texts.preprocessor
    task = inputs.fit_task(train.examples)
    network = build_network(preprocessor, task.head(settings.model))
    if settings.model.encoder in ENCODERS.plugins:
        _warn_of_shared_fields(settings.model)
    if fault := _plugin_fault(network, preprocessor):
        log.warning("%s", fault)

    readings = Readings.of(task, dev.texts)

    @functools.cache
    def dev_batches() -> list[FeatureBatch]:
        batches = feature_batches(readings.texts.dataset, network)
        return [FeatureBatch(jax.device_put(features), rows) for features, rows in batches]

    @hosts.on_first  # One process scores dev for all, so that all choose the same epoch.
    def evaluate(network: Network, params: Params, is_signalled: Signalled) -> Scores | None:
        single = Networks(network=network, members=[jax.device_put(params)])
        # A transformer's batches hold a vector for every piece, which is too much to keep.
        batches = feature_batches(readings.texts.dataset) if network.is_large else dev_batches()
        by_batch = list(itertools.takewhile(lambda _: not is_signalled(), single.start(batches)))
        if is_signalled():
            return None
        logits = readings.by_example(np.concatenate(by_batch))
        logits[dev.texts.has_empty_text] = np.nan
        return score(task.calibrate(dev.examples, logits), dev, logits)

    data, stages = _training_plan(inputs, task, network, train)
    return [
        TrainingLoop(
            stages[member], data, evaluate, member_seed(settings.seed, member), keeper, progress
        )
        for member, keeper in enumerate(checkpointers or [Checkpointer()] * settings.ensemble)
    ]


def refit_networks(
    inputs: Inputs, fitted: Fitted, train: Part, dev: Part, checkpointers: Sequence[Checkpointer]
) -> Fitted:
    """Trains each member afresh on train and dev together, for the epochs that dev chose.

    No rows are then left to calibrate on, so the model keeps the calibration that it had.
    """
    settings, task = inputs.settings, inputs.fit_task(train.examples)
    network = build_network(train.texts.preprocessor, task.head(settings.model))
    data, stages = _training_plan(inputs, task, network, train.joined(dev))
    trainings = []
    for member, first in enumerate(fitted.trainings):
        log.info("Refitting on train and dev together, up to epoch %d", first.epoch)
        *pretraining, main = stages[member]
        fixed = dataclasses.replace(main.settings, epochs=first.epoch, patience=0)
        checkpointer = checkpointers[member].for_refit() if checkpointers else Checkpointer()
        loop = TrainingLoop(
            [*pretraining, main._replace(settings=fixed)],
            data,
            lambda *_: {},
            member_seed(settings.seed, member),
            checkpointer,
            progress,
        )
        try:
            loop.run()
        except Diverged as error:
            raise TrainingFailed(str(error), fitted.model) from None
        [second] = _results([loop])
        trainings.append(first.followed_by(second))
    return fitted._replace(model=with_networks(fitted.model, trainings), trainings=trainings)


def training_set(task: Task, train: Part) -> TrainingSet:
    dataset, weights = train.texts.dataset, train.sample_weights
    if not task.labels_nodes:
        targets = np.asarray(task.targets(train.examples))
        return TrainingSet(dataset, targets, task, task.weights(targets) * weights)
    trees = (train.texts.preprocessor.seen(tree) for [tree] in train.texts.trees)
    nodes = dataset.corpora[0].lengths
    by_text = zip(map(task.node_targets, train.examples, trees), nodes, strict=True)
    targets = np.concatenate([by_node[:length] for by_node, length in by_text])
    return TrainingSet(dataset, targets, task, task.weights(targets) * np.repeat(weights, nodes))


def trains_a_network(inputs: Inputs, dev: Part) -> bool:
    if inputs.settings.learner == BLEND and len(dev.examples) < MIN_DEV_IN_A_BLEND:
        return False
    return inputs.settings.has_network and inputs.start.trains_networks


def with_networks(blank: Model, trainings: Sequence[TrainResult]) -> Model:
    members = [training.params for training in trainings]
    return blank.replace(components=[Networks.of(blank.fitted_task, blank.preprocessor, members)])


def member_seed(seed: int, member: int) -> int:
    """Returns a member's seed. The first has the run's, and no two ensembles share any."""
    return int(digest([seed, member])[:8], 16) if member else seed


def _training_plan(
    inputs: Inputs, task: Task, network: Network, train: Part
) -> tuple[TrainingSet, list[list[Stage]]]:
    """Returns the training set, and the stages of each member."""
    settings, start = inputs.settings, inputs.start
    train = start.network_rows(network, task, with_joined_texts(task, train))
    data = training_set(task, train)
    options = with_chosen_dtype(settings.train, network.is_large)
    if options != settings.train:
        log.info("Training in %s, as train.dtype=auto chose", options.dtype)
    return data, [
        start.stages(options, network, train, data, n, member_seed(settings.seed, n))
        for n in range(settings.ensemble)
    ]


def _results(loops: Sequence[TrainingLoop]) -> list[TrainResult]:
    return [result for loop in loops if (result := loop.result())]


def _plugin_fault(network: Network, preprocessor: Preprocessor) -> str:
    """Runs the quick part of `check_encoder` on a user's encoder, once for all its runs."""
    if preprocessor.settings.encoder not in ENCODERS.plugins:
        return ""
    encoder = network.without_dropout().encoder
    return quick_fault(encoder, network.encoder_width(preprocessor.vocabulary.dim))


def _warn_of_shared_fields(settings: ModelSettings) -> None:
    """Warns where a field has the name of one of the package's keys, and so gets its value."""
    for name, default in encoder_fields(settings.encoder).items():
        if (value := vars(settings).get(name, default)) != default:
            message = "%s gets the config's model.%s=%s, and not its field's default, %s"
            log.warning(message, settings.encoder, name, value, default)
