"""From what is to be varied to the runs that it takes, with every check before the first."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict

from depcnn_jax.experiments.comparing.records import PlannedRun, RunRecords
from depcnn_jax.experiments.comparing.search import Search
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import (
    changed_config,
    default_config,
    flatten,
    load_config,
    split_name,
)
from depcnn_jax.experiments.fitting.inputs import Inputs, plugins
from depcnn_jax.experiments.jobs.defaults import Defaults
from depcnn_jax.experiments.teaching.inputs import open_inputs
from depcnn_jax.models.catalog import ENCODERS, encoder_keys
from depcnn_jax.models.registry import Plugin
from depcnn_jax.settings import BLEND, NETWORK, ModelSettings, RunSettings
from depcnn_jax.support.errors import located
from depcnn_jax.support.storage import digest
from depcnn_jax.tasks import TASKS
from depcnn_jax.training.optimizers import OPTIMIZERS, takes_weight_decay
from depcnn_jax.trees.errors import UserError, check_choice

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
class Cell:
    """One value for each varied key."""

    values: dict[str, str]
    config: ConfigDict
    runs: list[PlannedRun]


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
    scores: Sequence[str],
    search: Search,
    records: RunRecords | None = None,
) -> list[Cell]:
    """Lists the cells of a grid or a search, with the defaults that its stored runs began with."""
    _check_grid(name, vary, changes, seeds)
    _check_size(search.size(vary) * (seeds or 1))
    grid = search.combinations(vary)
    if search.trials and not seeds:
        seeds = 1
    configs = _configs(name, grid, changes)
    shared: dict[str, Inputs] = {}
    kept = _kept_defaults(configs, seeds, records, shared) if records else {}
    all_defaults = [kept.get(today.origin, today) for today in map(Defaults.today, configs)]
    configs = [d.applied_to(config) for d, config in zip(all_defaults, configs, strict=True)]
    all_settings = []
    for values, config, defaults in zip(grid, configs, all_defaults, strict=True):
        with located(describe(values)):
            all_settings.append(defaults.settings(config))
    _check_effect(
        [*vary, *(key for key in changes if key not in flatten(default_config()))], configs
    )
    tasks = sorted({config.task for config in configs})
    kinds = {(TASKS[task].goals, TASKS[task].roles) for task in tasks}
    if len(kinds) > 1:
        raise UserError(f"the tasks {' and '.join(tasks)} have no score in common; compare one")
    if len({settings.data.other_label for settings in all_settings}) > 1:
        raise UserError("data.other_label changes what f1 means; give every run the same")
    for score in scores:
        check_choice("score", score, TASKS[tasks[0]].goals)
    _check_not_inherited(vary, configs, all_settings)
    _check_size(sum(len(_places(settings, seeds)) for settings in all_settings))

    cells = []
    for values, config, settings, defaults in zip(
        grid, configs, all_settings, all_defaults, strict=True
    ):
        with located(describe(values)):
            cells.append(Cell(values, config, _runs(config, settings, defaults, seeds, shared)))
    return cells


def describe(values: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items()) or "the config"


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


def _check_effect(keys: Collection[str], configs: Sequence[ConfigDict]) -> None:
    """Refuses to vary a key that no model reads, which would compare a model with itself."""
    used = {config.model.encoder for config in configs if config.learner in (NETWORK, BLEND)}
    optimizers = (OPTIMIZERS[config.train.optimizer] for config in configs)
    if "train.weight_decay" in keys and not any(map(takes_weight_decay, optimizers)):
        raise UserError("no optimiser in the grid reads train.weight_decay; it is for adamw")
    if "teacher" in keys and not any(config.data.unlabelled for config in configs):
        raise UserError("no run in the grid has rows for a teacher; give data.unlabelled")
    for key in keys:
        if key == "model.max_length":  # It cuts the texts of any model.
            continue
        readers = [name for name in ENCODERS if key in encoder_keys(name)]
        if key.removeprefix("model.") in ModelSettings().to_dict():
            # A plugin's field may share its key with the head, which every network has.
            is_for_encoders = any(name not in ENCODERS.plugins for name in readers)
        else:
            is_for_encoders = bool(readers)
        if is_for_encoders and used.isdisjoint(readers):
            raise UserError(f"no model in the grid reads {key}; it is for {', '.join(readers)}")


def _check_not_inherited(
    keys: Collection[str], configs: Sequence[ConfigDict], resolved: Sequence[RunSettings]
) -> None:
    """Refuses to vary what `init_from` then replaces, which would compare a model with itself."""
    pairs = zip(configs, resolved, strict=True)
    tuned = [(flatten(c), flatten(ConfigDict(s.to_dict()))) for c, s in pairs if s.init_from]
    for key in (*keys, "model.encoder"):
        asked = {str(given.get(key)) for given, _ in tuned}
        taken = {str(inherited.get(key)) for _, inherited in tuned}
        if len(taken) < len(asked):
            raise UserError(f"{key} comes from the model of init_from; vary that, or other keys")


def _check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise UserError(f"that is {runs:,} runs, and the limit is {MAX_RUNS:,}; vary less at once")


def _configs(
    name: str, grid: Sequence[Mapping[str, str]], changes: Mapping[str, Any]
) -> list[ConfigDict]:
    """Loads each cell's config, and refuses one whose file replaces an earlier cell's plugin."""
    configs = []
    earlier: list[tuple[RunSettings, dict[str, Plugin]]] = []
    for values in grid:
        config = _config(name, values, changes)
        with located(describe(values)):
            settings = run_settings(config, is_released=True)  # `plan` checks that later.
        configs.append(config)
        for other, its_plugins in earlier:
            for kind, now in plugins(other).items():
                first = its_plugins[kind]
                if first.source != now.source:
                    raise UserError(
                        f"{first.file} and {now.file} both register one {kind} under one name; "
                        f"give each {kind} its own name"
                    )
        cell_plugins = plugins(settings)
        if cell_plugins and cell_plugins not in [known for _, known in earlier]:
            earlier.append((settings, cell_plugins))
    return configs


def _config(name: str, values: Mapping[str, str], changes: Mapping[str, Any]) -> ConfigDict:
    keys: dict[str, Any] = dict(values)
    name = keys.pop("config", name)
    if "recipe" in keys:
        name += f":{keys.pop('recipe')}"
    with located(describe(values)):
        base = load_config(name)
        known = ["config", "recipe", *flatten(base), *encoder_keys()]
        for key in keys:
            check_choice("key to vary", key, known)
            if type((encoder_keys() | flatten(base)).get(key)) is int and "." in keys[key]:
                raise UserError(f"{key} takes whole numbers; list some, or write integer(A,B)")
        keys = {**_LEAN, **changes, **keys}
        # A field of one cell's encoder is nothing to another's.
        cell_keys = {*flatten(base), *encoder_keys(keys.get("model.encoder", base.model.encoder))}
        return changed_config(
            name, {k: v for k, v in keys.items() if k in cell_keys or k not in known}
        )


def _places(settings: RunSettings, seeds: int | None) -> list[tuple[int, int]]:
    """Returns the seed and the fold of each of a cell's runs."""
    folds = settings.data.folds_to_run
    count = seeds or (5 if len(folds) == 1 else 1)
    _check_size(count * len(folds))
    return list(itertools.product(range(settings.seed, settings.seed + count), folds))


def _runs(
    config: ConfigDict,
    settings: RunSettings,
    defaults: Defaults,
    seeds: int | None,
    shared: dict[str, Inputs],
) -> list[PlannedRun]:
    """Returns a cell's runs. Cells that read the same inputs find them in `shared`."""
    if (key := Inputs.key(settings)) not in shared:
        inputs = open_inputs(settings)
        if not all(inputs.splits()):
            raise UserError("too few rows can be held out as dev and test; add rows")
        shared[key] = inputs
    inputs, places = shared[key].with_settings(settings), _places(settings, seeds)
    at_places = (dataclasses.replace(inputs.settings.at_fold(f), seed=seed) for seed, f in places)
    return [PlannedRun.of(config, inputs.with_settings(s), defaults) for s in at_places]


def _kept_defaults(
    configs: Sequence[ConfigDict], seeds: int | None, records: RunRecords, shared: dict[str, Inputs]
) -> dict[str, Defaults]:
    """Returns, by `CONFIG:RECIPE`, any earlier defaults that find more of its runs than today's."""
    begun = records.begun()
    distinct = {digest(stored): stored for _, stored in sorted(begun.items())}.values()
    groups: dict[str, list[ConfigDict]] = {}
    for config in configs:
        groups.setdefault(Defaults.today(config).origin, []).append(config)

    def runs_found(group: list[ConfigDict], defaults: Defaults) -> int:
        names = set()
        for config in map(defaults.applied_to, group):
            with contextlib.suppress(UserError):  # What cannot be planned finds nothing.
                runs = _runs(config, defaults.settings(config), defaults, seeds, shared)
                names |= {run.name for run in runs}
        return len(names & begun.keys())

    kept, new = {}, dict(groups)
    for origin, group in groups.items():
        today = Defaults.today(group[0])
        if earlier := [*filter(None, map(today.earlier, distinct))]:
            found = [runs_found(group, defaults) for defaults in (*earlier, today)]
            if max(found) > found[-1]:
                kept[origin] = earlier[found.index(max(found))]
            if max(found):
                del new[origin]
    # A recipe that joins a release's grid takes that release's defaults too.
    release = max((defaults.release for defaults in kept.values()), default=0)
    for origin, group in new.items():
        if released := Defaults.today(group[0]).earlier(release):
            kept[origin] = released
    for origin, defaults in kept.items():
        defaults.warn_of_changes(groups[origin][0], records.folder)
    return kept
