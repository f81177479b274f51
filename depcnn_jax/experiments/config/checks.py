"""From a config to typed settings, with every check that needs no data."""

import dataclasses
import logging
import math
from typing import Any

from ml_collections import ConfigDict

from depcnn_jax.experiments.config.loading import default_config, flatten
from depcnn_jax.experiments.config.recipes import MATCHING
from depcnn_jax.experiments.fitting.warm_start.inheritance import inherited
from depcnn_jax.inference.linear.baselines.questions import wordnet_folder
from depcnn_jax.inputs.splits import ASSIGNMENTS, UNITS
from depcnn_jax.inputs.text.transforms import CONTROLS
from depcnn_jax.models.catalog import ENCODERS, encoder_keys
from depcnn_jax.models.network import EMBEDDINGS
from depcnn_jax.models.tbcnn import POOLINGS
from depcnn_jax.settings import (
    AUTO,
    BASELINES,
    BLEND,
    NETWORK,
    PROMPT_BY_NAME,
    DataSettings,
    RunSettings,
)
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.training.optimizers import LOSSES, OPTIMIZERS, SCHEDULES, takes_weight_decay
from depcnn_jax.training.settings import TrainSettings
from depcnn_jax.transformer import hub
from depcnn_jax.trees.errors import UserError, check_choice

log = logging.getLogger(__name__)

_NEED_DEPENDENCIES = ("dtbcnn", "tree_lstm")  # On chains they are a plain CNN and LSTM.
_TAGGED = ("svm_tags", "svm_questions")
_ENCODER_SIZES = ("model.width", "model.maps", "model.levels")  # Each is of one encoder.
_CHOICES = {
    "learner": (NETWORK, BLEND, *BASELINES),
    "data.split": UNITS,
    "data.assignment": ASSIGNMENTS,
    "model.trees": CONTROLS,
    "model.embedding": EMBEDDINGS,
    "model.pooling": POOLINGS,
    "train.schedule": SCHEDULES,
    "train.dtype": (AUTO, "float32", "bfloat16"),
}
# The least value that a key takes, and the first that is too large.
_RANGES = {
    **dict.fromkeys(["seed", "data.seed"], (0, 2**32)),
    **dict.fromkeys(["model.dropout", "model.embedding_dropout", "model.word_dropout"], (0, 1)),
    **dict.fromkeys(["model.hidden", "model.relations", "train.patience"], (0, math.inf)),
    **dict.fromkeys(["train.learning_rate", "train.l2", "data.folds"], (0, math.inf)),
    **dict.fromkeys(["model.dim", "model.filters", "model.layers", "model.slots"], (1, math.inf)),
    **dict.fromkeys(["train.epochs", "train.pretrain_epochs", "train.batch_size"], (1, math.inf)),
    **dict.fromkeys(
        ["train.warmup_epochs", "train.weight_decay", "train.clip_norm"], (0, math.inf)
    ),
    **dict.fromkeys(["train.average", "train.label_smoothing"], (0, 1)),
    **dict.fromkeys(["model.similarity_weight", "model.vector_norm"], (0, 100)),
    "transformer.dropout": (0, 1),
    **dict.fromkeys(
        ["transformer.learning_rate", "train.micro_batches", "train.min_delta"], (0, math.inf)
    ),
    "ensemble": (1, 101),
    "job.checkpoint_seconds": (0, math.inf),
    "job.together": (0, 1025),
    "job.checkpoint_epochs": (0, math.inf),
    "data.random_negatives": (0, 100),
    "model.max_length": (1, 10_001),
    "model.depth_span": (1, 1001),
    "review.errors": (0, 1001),
    "model.query_length": (0, 10_001),
}


def run_settings(config: ConfigDict, is_released: bool = False) -> RunSettings:
    """Returns a config's settings, or refuses unknown keys and impossible values.

    Only a run that one of the first three releases began may read a transformer in their ways.
    """
    defaults, given = flatten(default_config()), flatten(config)
    task = TASKS[config.task]
    known = defaults | encoder_keys()
    for key in given:
        check_choice("config key", key, known)
    _check_values(defaults | given)
    if config.model.encoder not in ENCODERS.plugins:
        for key in encoder_keys(config.model.encoder).keys() & _ENCODER_SIZES:
            if given.get(key, 1) < 1:
                raise UserError(f"{key} is {given[key]}; make it at least 1")
    _check_options(defaults | given, task)

    settings = inherited(RunSettings.from_dict(config.to_dict()))
    encoder = ENCODERS[settings.model.encoder]
    if settings.parser == AUTO:
        is_needed = encoder.trees != "dependency" or settings.learner in _TAGGED
        is_needed |= settings.has_network and settings.model.encoder in _NEED_DEPENDENCIES
        settings = dataclasses.replace(
            settings, parser=RunSettings.parser if is_needed else "chain"
        )
    marks_spans = task.from_settings(settings).marked_spans
    _check_learner(settings, task)
    model, windows = settings.model, settings.model.windows
    if model.soft_matches and not model.overlap_features:
        raise UserError("model.soft_matches needs model.overlap_features; set both, or neither")
    if marks_spans and encoder.trees != "dependency":
        raise UserError(
            f"{model.encoder} reads constituency trees, and spans are marked in dependency trees; "
            "pick an encoder of those, such as dtbcnn"
        )
    if model.trees != "parsed" and encoder.trees != "dependency":
        raise UserError("model.trees replaces only dependency trees; leave it at parsed")
    valid = all(type(width) is int and width > 0 for width in windows)
    if not (windows and valid and len(set(windows)) == len(windows)):
        raise UserError(
            f"model.windows is {windows}; give different widths from 1 up, as '(3,4,5)'"
        )
    _check_transformer(settings, is_released)
    _check_training(settings.train)
    _check_data(settings.data)
    _check_pool(settings, task)
    return settings


def _check_values(values: dict[str, Any]) -> None:
    for key, choices in _CHOICES.items():
        check_choice(key, values[key], choices)
    for key, (least, too_large) in _RANGES.items():
        if values[key] is None or not least <= values[key] < too_large:
            below = f" and below {too_large:,}" if too_large < math.inf else ""
            raise UserError(f"{key} is {values[key]}; make it at least {least}{below}")


def _check_options(values: dict[str, Any], task: type[Task]) -> None:
    """Keys that only some tasks take must stay off in the others."""
    options = {name: _options(other) for name, other in TASKS.items()}
    for key in sorted(set().union(*options.values()) - _options(task)):
        if values[key]:
            takers = " or ".join(name for name in options if key in options[name])
            raise UserError(f"{key} is only for the task {takers}; leave it out")
    if values["train.goal"]:
        check_choice("train.goal", values["train.goal"], task.goals)


def _options(task: type[Task]) -> set[str]:
    options = set(task.options)
    if task.is_for_pairs():
        options |= {*MATCHING, "model.differences", "transformer.joint"}
        options.add("model.query_length" if task.encoders > 1 else "model.symmetric")
    return options


def _check_learner(settings: RunSettings, task: type[Task]) -> None:
    learner = settings.learner
    # Any continued model that has linear corrections goes on as a blend.
    if learner not in (NETWORK, *task.learners) and not (settings.init_from and learner == BLEND):
        takers = " or ".join(name for name in TASKS if learner in TASKS[name].learners)
        raise UserError(f"{learner} is only for the task {takers}; pick another recipe")
    if learner == "svm_questions":
        wordnet_folder()
    if settings.ensemble > 1 and not settings.has_network:
        raise UserError(f"only networks make an ensemble; leave it at 1 for {learner}")
    if not settings.vectors and settings.reads_vectors:
        raise UserError("vectors is empty; name some, or set model.embedding to rand")


def _check_transformer(settings: RunSettings, is_released: bool) -> None:
    transformer = settings.transformer
    if not is_released and transformer.reads != "text":
        raise UserError("transformer.reads is only for stored runs; leave it out")
    if not is_released and transformer.prompt == PROMPT_BY_NAME:
        raise UserError("transformer.prompt=by_name is only for stored runs; give auto or a text")
    for key in (key for key in ("tune", "joint") if getattr(transformer, key)):
        is_named = settings.reads_vectors and settings.vectors.startswith(hub.PREFIX)
        if not (is_named or settings.init_from):
            raise UserError(
                f"transformer.{key} needs a network on a transformer; set vectors to hf:NAME, or "
                "name the recipe transformer"
            )


def _check_training(train: TrainSettings) -> None:
    if train.loss and LOSSES[train.loss] is not None and train.label_smoothing:
        raise UserError(
            "train.label_smoothing is part of the task's own loss; leave train.loss out"
        )
    if train.warmup_epochs > train.epochs:
        raise UserError(f"train.warmup_epochs is past train.epochs, {train.epochs}; lower it")
    is_read = takes_weight_decay(OPTIMIZERS[train.optimizer])
    if train.weight_decay not in (0, TrainSettings.weight_decay) and not is_read:
        log.warning("%s takes no train.weight_decay; adamw does", train.optimizer)


def _check_pool(settings: RunSettings, task: type[Task]) -> None:
    if not settings.data.unlabelled:
        return
    if task.labels_nodes or not task.label_kind:
        raise UserError(f"a teacher cannot label rows for {task.name}; leave out data.unlabelled")
    if settings.init_from:
        raise UserError(
            "data.unlabelled trains a new model; leave out init_from, or name that model as teacher"
        )


def _check_data(data: DataSettings) -> None:
    if not data.train:
        raise UserError("there is no training data; name a file with --config.data.train=FILE")
    if data.folds == 1 or (data.folds and data.test):
        raise UserError("data.folds must be 0, or 2 or more with an empty data.test")
    if not -1 <= data.fold < data.folds:
        raise UserError(f"data.fold is {data.fold}; make it -1, or below data.folds ({data.folds})")
