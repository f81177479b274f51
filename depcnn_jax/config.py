"""Configs: the shared defaults, the recipes, loading by name, and checking."""

import contextlib
import inspect
import math
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags
from flax import traverse_util
from ml_collections import ConfigDict, config_flags

from depcnn_jax.baselines import BASELINES
from depcnn_jax.data.controls import CONTROLS
from depcnn_jax.data.splits import UNITS
from depcnn_jax.data.tasks import TASKS
from depcnn_jax.errors import UserError, brief, check_choice
from depcnn_jax.models.encoder import ENCODERS, PLUGINS, encoder_class, encoder_fields
from depcnn_jax.models.network import EMBEDDINGS
from depcnn_jax.models.tbcnn import POOLINGS

NETWORK = "network"
OPTIMIZERS = ("adam", "lazy_adam", "sgd")

# Tree models need no fixed length; this one only bounds a batch.
_TREES = {"model.max_length": 1000, "train.l2": 1e-5}
_TBCNN = {**_TREES, "model.filters": 300, "model.hidden": 200, "model.embedding_dropout": 0.4}
_RECURRENT = {"model.filters": 150, "model.embedding_dropout": 0.3}
_RECURRENT |= {"train.l2": 1e-5, "train.average": 0.99, "train.patience": 5}
_GATED = {**_RECURRENT, "train.learning_rate": 0.004}
_AVERAGE = {"model.dropout": 0.0, "train.l2": 1e-4, "train.learning_rate": 0.01}
_BEST = {**_TREES, "model.encoder": "hybrid", "model.filters": 96, "model.layers": 2}
_BEST |= {"model.relations": 40, "model.embedding_dropout": 0.3, "model.word_dropout": 0.1}
_BEST |= {"train.learning_rate": 0.002, "train.l2": 0.0, "train.average": 0.99}
_BEST |= {"train.patience": 4, "train.goal": "likelihood"}
RECIPES: dict[str, dict[str, Any]] = {
    "best": _BEST,
    "depcnn": {},
    "cnn": {"model.encoder": "cnn"},
    "dtbcnn": {**_TBCNN, "model.encoder": "dtbcnn", "model.pooling": "k_slot"},
    "ctbcnn": {**_TBCNN, "model.encoder": "ctbcnn", "model.pooling": "three_slot"},
    "recursive": {**_TREES, "model.encoder": "recursive"},
    "average": {"model.encoder": "average", **_AVERAGE},
    "rnn": {**_RECURRENT, "model.encoder": "rnn"},
    **{name: {**_GATED, "model.encoder": name} for name in ("gru", "lstm", "bilstm")},
    "tree_lstm": {**_TREES, **_GATED, "model.encoder": "tree_lstm"},
    **{name: {"learner": name, "review.baseline": name != "svm_tfidf"} for name in BASELINES},
}
# On pairs, dev gained from telling depCNN which words match, and not from the hybrid encoder.
_MATCHING = ("model.overlap_features", "model.overlap_embedding", "model.soft_matches")
_FOR_PAIRS = {"best": dict.fromkeys(_MATCHING, True)}

_CHOICES = {
    "task": TASKS,
    "learner": (NETWORK, *BASELINES),
    "data.split": UNITS,
    "model.trees": CONTROLS,
    "model.embedding": EMBEDDINGS,
    "model.pooling": POOLINGS,
    "train.optimizer": OPTIMIZERS,
    "train.dtype": ("float32", "bfloat16"),
}
# The least value that a key takes, and the first that is too large.
_RANGES = {
    **dict.fromkeys(["seed", "data.seed"], (0, 2**32)),
    **dict.fromkeys(["model.dropout", "model.embedding_dropout", "model.word_dropout"], (0, 1)),
    **dict.fromkeys(["model.hidden", "model.relations", "train.patience"], (0, math.inf)),
    **dict.fromkeys(["train.learning_rate", "train.l2", "data.folds"], (0, math.inf)),
    **dict.fromkeys(["model.dim", "model.filters", "model.layers", "model.slots"], (1, math.inf)),
    **dict.fromkeys(["train.epochs", "train.pretrain_epochs", "train.batch_size"], (1, math.inf)),
    "train.average": (0, 1),
    "ensemble": (1, 101),
    "job.checkpoint_seconds": (0, math.inf),
    "job.checkpoint_epochs": (1, math.inf),
    "data.random_negatives": (0, 100),
    "model.max_length": (1, 10_001),
    "model.depth_span": (1, 1001),
    "review.errors": (0, 1001),
    "model.query_length": (0, 10_001),
}
# Keys that must stay off except in these tasks.
_ONLY_FOR = {
    **dict.fromkeys(["data.phrases", "data.negative"], ("classify",)),
    **dict.fromkeys(_MATCHING, ("duplicates", "rank")),
    **dict.fromkeys(["model.differences", "data.random_negatives"], ("duplicates", "rank")),
    "model.query_length": ("rank",),
}


def default_config(recipe: str = "depcnn", task: str = "classify") -> ConfigDict:
    """Returns every key at its default, for a recipe or an encoder of your own.

    docs/configuration.md explains the recipes and the keys. Stored runs lack the keys that came
    after them, so a new key's default must do what was done without it.
    """
    check_choice("recipe", recipe, [*RECIPES, *PLUGINS])
    check_choice("task", task, TASKS)
    if recipe in RECIPES and recipe in PLUGINS:
        raise UserError(f"the name {recipe!r} belongs to a recipe; give your encoder another")
    config = ConfigDict(
        {
            "task": task,
            "learner": NETWORK,
            "seed": 0,
            "ensemble": 1,
            "parser": "stanza:en",
            "vectors": "glove:6B.300d",
            "data": {
                "train": "",
                "dev": "",
                "test": "",
                **{f"{role}_column": role for task in TASKS.values() for role in task.roles},
                "label_column": "label",
                "encoding": "utf-8",
                "format": "",
                "sheet": "",
                "split": "row",
                "folds": 0,
                "fold": -1,
                "seed": 0,
                "phrases": False,
                "random_negatives": 0.0,
                "negative": (),
                "positive": (),
            },
            "model": {
                "encoder": "depcnn",
                "trees": "parsed",
                "embedding": "static",
                "dim": 300,
                "max_length": 50,
                "depth_span": 50,
                "windows": (3, 4, 5),
                "filters": 100,
                "layers": 1,
                "relations": 15,
                "pooling": "global",
                "slots": 2,
                "hidden": 0,
                "embedding_dropout": 0.0,
                "word_dropout": 0.0,
                "dropout": 0.5,
                "query_length": 0,
                "bilinear": True,
                "differences": False,
                "overlap_features": False,
                "overlap_embedding": False,
                "soft_matches": False,
            },
            "train": {
                "epochs": 30,
                "batch_size": 50,
                "patience": 0,
                "optimizer": "adam",
                "learning_rate": 1e-3,
                "l2": 0.01,
                "average": 0.0,
                "pretrain_epochs": 10,
                "goal": "",
                "class_weights": False,
                "dtype": "float32",
            },
            "job": {
                "checkpoint_seconds": 300.0,
                "checkpoint_epochs": 1,
                "profile": False,
                "keep_weights": True,
            },
            "review": {"baseline": True, "errors": 10},
        }
    )
    recipes = RECIPES | _FOR_PAIRS if TASKS[task].pairs else RECIPES
    config.update_from_flattened_dict(recipes.get(recipe, {"model.encoder": recipe}))
    for field, default in encoder_fields(config.model.encoder).items():
        is_own = recipe not in RECIPES or field not in config.model
        if is_own and isinstance(default, int | float | str | tuple):
            with config.model.ignore_type():
                config.model[field] = default
    return config


def shipped_configs() -> dict[str, Path]:
    # Inside the package once it is installed from a wheel, and beside it in a clone.
    package = Path(__file__).parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def split_name(name: str) -> tuple[str, list[str]]:
    """Splits `FILE_OR_NAME[:RECIPE]`."""
    file, colon, recipe = name.rpartition(":")
    return (file, [recipe]) if colon and not recipe.endswith(".py") else (name, [])


def load_config(name: str) -> ConfigDict:
    """Loads a config file, or a shipped config by its bare name, with an optional `:RECIPE`."""
    file, recipe = split_name(name)
    path = Path(file).expanduser()
    if not file.endswith(".py"):
        check_choice("config", file, shipped_configs())
        path = shipped_configs()[file]
    get_config = run_file(path).get("get_config")
    if get_config and recipe and not inspect.signature(get_config).parameters:
        raise UserError(f"the get_config() of {file} takes no recipe; leave out :{recipe[0]}")
    with _users_code(path):
        config = get_config(*recipe) if get_config else None
    if not isinstance(config, ConfigDict):
        raise UserError(f"{file} is not a config; give it a get_config() that returns one")
    return config


def changed_config(name: str, changes: Mapping[str, Any]) -> ConfigDict:
    """Loads a config and sets some keys. A value may be spelt as on the command line."""
    config = load_config(name)
    for key, value in changes.items():
        check_choice("config key", key, known := flatten(config))
        if isinstance(value, bool) and not isinstance(known[key], bool):
            raise UserError(f"{key} is not a switch; write --config.{key}=VALUE")
    values = flags.FlagValues()
    argv = ["depcnn", *(f"--config.{key}={value}" for key, value in changes.items())]
    try:
        config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
        values(argv)
    except (flags.Error, TypeError, SyntaxError) as error:
        raise UserError(
            f"{brief(error)}; write --config.KEY=VALUE, with a value of the default's type"
        ) from None
    return config


def run_file(path: Path) -> dict[str, Any]:
    """Runs a config or a plugin, and returns what it defines."""
    if not path.is_file():
        raise UserError(f"there is no file {path}; check the path")
    with _users_code(path):
        return runpy.run_path(str(path))


@contextlib.contextmanager
def _users_code(path: Path) -> Iterator[None]:
    """Turns a failure of the code in a file into one line that points at it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        cause = f"{type(error).__name__}: {brief(error)}"
        raise UserError(f"{path}{''.join(lines[-1:])}: {cause}; mend that file") from error


def flatten(config: ConfigDict) -> dict[str, Any]:
    """Returns the values by dotted key."""
    return traverse_util.flatten_dict(config.to_dict(), sep=".")


def non_defaults(config: ConfigDict, *left_out: str) -> dict[str, Any]:
    """Returns the values that name a run, without those whose keys start as in `left_out`.

    A key that a later version adds is at its default, and so changes no name.
    """
    defaults = flatten(default_config())
    return {
        key: value
        for key, value in flatten(config).items()
        if not key.startswith(left_out) and value != defaults.get(key)
    }


def model_name(config: ConfigDict) -> str:
    name = config.model.encoder if config.learner == NETWORK else config.learner
    return name if config.ensemble == 1 else f"ensemble of {config.ensemble} {name}"


def reads_vectors(config: ConfigDict) -> bool:
    return config.learner == NETWORK and config.model.embedding != "rand"


def check_config(config: ConfigDict) -> None:
    """Refuses unknown keys and impossible values."""
    values, data = flatten(config), config.data
    encoder = encoder_class(config.model.encoder)
    own = [f"model.{field}" for name in ENCODERS for field in encoder_fields(name)]
    known = dict.fromkeys([*flatten(default_config()), *own])
    for key in values:
        check_choice("config key", key, known)
    for key, choices in _CHOICES.items():
        check_choice(key, values[key], choices)
    for key, (least, too_large) in _RANGES.items():
        if values[key] is None or not least <= values[key] < too_large:
            below = f" and below {too_large:,}" if too_large < math.inf else ""
            raise UserError(f"{key} is {values[key]}; make it at least {least}{below}")
    for key, tasks in _ONLY_FOR.items():
        if values[key] and config.task not in tasks:
            raise UserError(f"{key} is only for the task {' or '.join(tasks)}; leave it out")
    if config.train.goal:
        check_choice("train.goal", config.train.goal, TASKS[config.task].goals)
    if config.task == "rank" and data.split == "row":
        raise UserError("ranking keeps a query's candidates together; set data.split to text")
    if config.model.soft_matches and not config.model.overlap_features:
        raise UserError("model.soft_matches needs model.overlap_features; set both, or neither")

    if config.learner == "word_count" and not TASKS[config.task].pairs:
        raise UserError("word_count is only for the task duplicates or rank; pick another recipe")
    if config.ensemble > 1 and config.learner != NETWORK:
        raise UserError(f"only networks make an ensemble; leave it at 1 for {config.learner}")
    if config.model.trees != "parsed" and encoder.trees != "dependency":
        raise UserError("model.trees replaces only dependency trees; leave it at parsed")

    windows = config.model.windows
    valid = all(type(width) is int and width > 0 for width in windows)
    if not (windows and valid and len(set(windows)) == len(windows)):
        raise UserError(
            f"model.windows is {windows}; give different widths from 1 up, as '(3,4,5)'"
        )
    sides = (*data.negative, *data.positive)
    if bool(data.negative) != bool(data.positive) or not all(isinstance(s, str) for s in sides):
        raise UserError("""give both data.negative and data.positive, as "('0','1')", or neither""")
    if set(data.negative) & set(data.positive):
        raise UserError("data.negative and data.positive share a class; put it on one side")
    if not data.train:
        raise UserError("there is no training data; name a file with --config.data.train=FILE")
    if not config.vectors and reads_vectors(config):
        raise UserError("vectors is empty; name some, or set model.embedding to rand")
    if data.folds == 1 or (data.folds and data.test):
        raise UserError("data.folds must be 0, or 2 or more with an empty data.test")
    if not -1 <= data.fold < data.folds:
        raise UserError(f"data.fold is {data.fold}; make it -1, or below data.folds ({data.folds})")
