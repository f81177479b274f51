"""From what is to be varied to the runs that it takes, with every check before the first."""

import copy
import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from depcnn_jax.config import (
    NETWORK,
    changed_config,
    check_config,
    flatten,
    load_config,
    model_name,
    non_defaults,
    split_name,
)
from depcnn_jax.data.tasks import TASKS
from depcnn_jax.errors import UserError, check_choice, located
from depcnn_jax.models.encoder import ENCODERS, PLUGINS, Plugin, encoder_fields
from depcnn_jax.storage import digest
from depcnn_jax.training.inputs import Inputs

MAX_RUNS = 10_000
# A comparison needs only the scores, and a grid's weights would fill a disk.
_LEAN = {
    "job.keep_weights": False,
    "job.checkpoint_epochs": 1_000_000,
    "review.baseline": False,
    "review.errors": 0,
}
_OUTER_COMMA = re.compile(r",(?![^(]*\))")


@dataclasses.dataclass(frozen=True)
class Run:
    """One seed or fold of a cell. Its `name` is the same in every grid that has it."""

    name: str
    config: ConfigDict
    inputs: Inputs


@dataclasses.dataclass(frozen=True)
class Cell:
    """One value for each varied key."""

    values: dict[str, str]
    config: ConfigDict
    runs: list[Run]


def read_vary(arguments: Sequence[str]) -> dict[str, list[str]]:
    """Reads `KEY=A,B` arguments. A comma inside round brackets belongs to its value."""
    vary = {}
    for argument in arguments:
        key, equals, values = argument.partition("=")
        if not equals:
            raise UserError(f"--vary={argument} has no values; write --vary=KEY=A,B")
        if key in vary:
            raise UserError(f"{key} is varied twice; give all its values in one --vary")
        vary[key] = [value.strip() for value in _OUTER_COMMA.split(values)]
    return vary


def plan(
    name: str,
    vary: Mapping[str, Sequence[Any]],
    changes: Mapping[str, Any],
    seeds: int | None,
    score: str,
) -> list[Cell]:
    """Lists a grid's cells. The first key changes fastest, so those to compare lie together."""
    _check_grid(name, vary, changes, seeds)
    product = itertools.product(*reversed(list(vary.values())))
    grid = [dict(zip(vary, map(str, reversed(values)), strict=True)) for values in product]
    configs = _configs(name, grid, changes)
    _check_effect(vary, configs)
    if len(tasks := sorted({config.task for config in configs})) > 1:
        raise UserError(f"the tasks {' and '.join(tasks)} have no score in common; compare one")
    if score:
        check_choice("score", score, TASKS[tasks[0]].goals)
    places = [_places(config, seeds) for config in configs]
    _check_size(sum(len(seeds) * len(folds) for seeds, folds in places))

    cells, shared = [], dict[str, Inputs]()
    for values, config, (own_seeds, folds) in zip(grid, configs, places, strict=True):
        if (key := Inputs.key(config)) not in shared:
            with located(describe(values)):
                shared[key] = Inputs(config)
        runs = [_run(config, shared[key], seed, fold) for seed in own_seeds for fold in folds]
        cells.append(Cell(values, config, runs))
    return cells


def describe(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items()) or "the config"


def own_keys(config: ConfigDict) -> dict[str, Any]:
    """Returns the keys that can change a score and are not at their defaults."""
    return non_defaults(config, "job.", "review.")


def _check_grid(
    name: str, vary: Mapping[str, Sequence[Any]], changes: Mapping[str, Any], seeds: int | None
) -> None:
    if bool(name) == ("config" in vary):
        raise UserError("give either --config, or several with --vary=config=A,B")
    if "recipe" in vary and any(split_name(n)[1] for n in vary.get("config", [name])):
        raise UserError("the recipe is varied; name the config without one")
    if seeds is not None and seeds < 1:
        raise UserError(f"seeds is {seeds}; make it at least 1")
    for key, values in vary.items():
        if key in ("seed", "data.fold") or key.startswith(("job.", "review.")):
            raise UserError(f"{key} makes no other model; for more runs, use --seeds or data.folds")
        if key in changes:
            raise UserError(f"{key} is both set and varied; leave one out")
        if isinstance(values, str) or not 0 < len(values) == len(set(map(str, values))):
            raise UserError(f"{key} has the values {values!r}; give a list of different ones")
    _check_size(math.prod(map(len, vary.values())) * (seeds or 1))


def _check_effect(keys: Iterable[str], configs: Sequence[ConfigDict]) -> None:
    """Another encoder's setting would make the same model twice, and so find no difference."""
    used = {config.model.encoder for config in configs if config.learner == NETWORK}
    for key in keys:
        takers = [name for name in ENCODERS if key in (f"model.{f}" for f in encoder_fields(name))]
        is_theirs = set(takers) - set(PLUGINS) and key != "model.max_length"  # That cuts any text.
        if is_theirs and used.isdisjoint(takers):
            raise UserError(f"no model in the grid reads {key}; it is for {', '.join(takers)}")


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(f"that is {runs:,} runs, and the limit is {MAX_RUNS:,}; vary less at once")


def _configs(
    name: str, grid: Sequence[Mapping[str, str]], changes: Mapping[str, Any]
) -> list[ConfigDict]:
    """Loading a config file can register an encoder, and so replace that of an earlier cell."""
    configs, plugins = [], dict[str, Plugin]()
    for values in grid:
        configs.append(config := _config(name, values, changes))
        if plugin := PLUGINS.get(config.model.encoder):
            plugins.setdefault(config.model.encoder, plugin)
        for encoder, first in plugins.items():
            if first.source != PLUGINS[encoder].source:
                raise UserError(
                    f"{first.file} and {PLUGINS[encoder].file} both register {encoder!r}; "
                    "give each encoder its own name"
                )
    return configs


def _config(name: str, values: Mapping[str, str], changes: Mapping[str, Any]) -> ConfigDict:
    keys = dict(values)
    name = keys.pop("config", name) + (f":{keys.pop('recipe')}" if "recipe" in keys else "")
    with located(describe(values)):
        known = ["config", "recipe", *flatten(load_config(name))]
        for key in keys:
            check_choice("key to vary", key, known)
        config = changed_config(name, {**_LEAN, **changes, **keys})
        check_config(config)
    return config


def _places(config: ConfigDict, seeds: int | None) -> tuple[range, Sequence[int]]:
    data = config.data
    folds = range(data.folds) if data.folds and data.fold < 0 else [data.fold]
    return range(config.seed, config.seed + (seeds or (5 if len(folds) == 1 else 1))), folds


def _run(cell: ConfigDict, inputs: Inputs, seed: int, fold: int) -> Run:
    config = copy.deepcopy(cell)
    config.seed, config.data.fold = 0, -1
    # Changed data or an edited encoder makes new runs, and the others still count.
    folder = digest([own_keys(config), inputs.identities])[:10]
    config.seed, config.data.fold = seed, fold
    model = re.sub(r"\W", "_", model_name(config))
    name = f"{model}-{folder}/seed{seed}" + (f"-fold{fold}" if fold >= 0 else "")
    return Run(name, config, inputs.under(config))
