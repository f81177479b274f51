"""Configs: their defaults, and loading and changing them by name."""

import contextlib
import inspect
import runpy
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags
from flax import traverse_util
from ml_collections import ConfigDict, config_flags

from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.config.tracking import default_origins, mark_defaults, tracked
from depcnn_jax.models.catalog import ENCODERS, encoder_fields, encoder_keys
from depcnn_jax.settings import RunSettings
from depcnn_jax.support.errors import brief
from depcnn_jax.tasks import TASKS
from depcnn_jax.trees.errors import UserError, check_choice

PLAIN = int | float | str | tuple  # The defaults that a flag can change.


def default_config(recipe: str = "depcnn", task: str = "classify") -> ConfigDict:
    """Returns every key at its default, for a recipe or an encoder of your own, and a task.

    docs/configuration.md explains the recipes and the keys.
    """
    config = tracked(RunSettings(TASKS[task].name).to_dict())
    apply_recipe(config, recipe)
    mark_defaults(config, f":{recipe}")
    return config


def apply_recipe(config: ConfigDict, recipe: str) -> None:
    """Turns a config of depCNN into one of another model, by setting the keys of its recipe."""
    check_choice("recipe", recipe, [*RECIPES, *ENCODERS.plugins])
    config.update_from_flattened_dict(RECIPES.get(recipe, {"model.encoder": recipe}))
    if recipe in ENCODERS.plugins and config.model.encoder != recipe:
        raise UserError(
            f"the name {recipe!r} belongs to a recipe, which would run in place of your encoder; "
            "give the encoder another name, or choose it with model.encoder under another recipe"
        )
    for field, default in encoder_fields(config.model.encoder).items():
        # A user's encoder has no recipe but its fields' defaults.
        if isinstance(default, PLAIN) and (recipe not in RECIPES or field not in config.model):
            with config.model.ignore_type():
                config.model[field] = default
    if config.transformer.tune:  # A linear head could not compare two pooled texts without these.
        config.model.differences = TASKS[config.task].is_for_pairs()


def shipped_configs() -> dict[str, Path]:
    # Inside the package once it is installed from a wheel, and beside it in a clone.
    package = Path(__file__).parents[2]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}


def split_name(name: str) -> tuple[str, str]:
    """Splits `FILE_OR_NAME[:RECIPE]`. The recipe may be empty."""
    file, colon, recipe = name.rpartition(":")
    return (file, recipe) if colon and not recipe.endswith(".py") else (name, "")


def load_config(name: str) -> ConfigDict:
    """Loads a config file, or a shipped config by its bare name, with an optional `:RECIPE`.

    The name of a task that has no config gives that task the settings of `classify`.
    """
    file, recipe = split_name(name)
    path = Path(file).expanduser()
    if not file.endswith(".py"):
        check_choice("config", file, dict.fromkeys([*shipped_configs(), *TASKS]))
        if file in TASKS.plugins and file in shipped_configs():
            raise UserError(f"the name {file!r} belongs to a config; give your task another")
        if file not in shipped_configs():  # A task with no config of its own takes that of files.
            config = load_config(f"classify:{recipe or 'best'}")
            config.task, config.train.goal = file, ""
            return config
        path = shipped_configs()[file]
    get_config = run_file(path).get("get_config")
    arguments = [recipe] if recipe else []
    if get_config and recipe and not inspect.signature(get_config).parameters:
        raise UserError(f"the get_config() of {file} takes no recipe; leave out :{recipe}")
    with _users_code(path):
        config = get_config(*arguments) if get_config else None
    if not isinstance(config, ConfigDict):
        raise UserError(f"{file} is not a config; give it a get_config() that returns one")
    shipped = shipped_configs().get(path.stem)
    if shipped and shipped.read_bytes() == path.read_bytes():
        mark_defaults(config, f"{path.stem}:{recipe}")
    return config


def changed_config(name: str, changes: Mapping[str, Any]) -> ConfigDict:
    """Loads a config and sets some keys. A value may be spelt as on the command line."""
    config = load_config(name)
    fields = encoder_keys(str(changes.get("model.encoder", config.model.encoder)))
    lacking = {key: fields[key] for key in changes if key in fields and key not in flatten(config)}
    config.update_from_flattened_dict({k: v for k, v in lacking.items() if isinstance(v, PLAIN)})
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


def flags_for_recipe(recipe: str, name: str, config: ConfigDict) -> list[str]:
    """Returns the flags that run another recipe on the task and the data of a named config."""
    file = Path(split_name(name)[0]).stem
    base = f"{file if file in shipped_configs() else config.task}:{recipe}"
    theirs, origins = flatten(load_config(base)), default_origins(config)
    flags = [f"--config={base}"]
    for key, value in flatten(config).items():
        is_users = key not in origins or file not in shipped_configs()
        if is_users and key.startswith(("task", "data.", "review.")) and value != theirs[key]:
            flags.append(f"--config.{key}={value}")
    return flags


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


def base_values() -> dict[str, Any]:
    """Returns the defaults of settings.py by dotted key, which no recipe or config has changed."""
    return traverse_util.flatten_dict(RunSettings().to_dict(), sep=".")


def non_defaults(config: ConfigDict, *left_out: str) -> dict[str, Any]:
    """Returns the values that differ from `default_config()`, but for keys that start so."""
    defaults = flatten(default_config())
    return {
        key: value
        for key, value in flatten(config).items()
        if not key.startswith(left_out) and value != defaults.get(key)
    }
