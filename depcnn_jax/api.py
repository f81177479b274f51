"""The entry points that take a config from Python."""

import copy
import logging
import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depcnn_jax.config.checks import run_settings
from depcnn_jax.config.editions import edition
from depcnn_jax.config.loading import first_defaults, flatten, load_config
from depcnn_jax.jobs import hosts
from depcnn_jax.jobs.run import run
from depcnn_jax.jobs.workdir import stored_configs, stored_edition
from depcnn_jax.pipeline.inputs import Inputs
from depcnn_jax.storage import read_json

log = logging.getLogger(__name__)


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> dict[str, Any]:
    """Runs a config to its end, and returns what it writes to `metrics.json`.

    If the workdir holds this run, it goes on from its last checkpoint, or if it is finished its
    metrics are returned at once. A workdir that holds another run, or a live job, is refused.
    After `jax.distributed.initialize`, every process must make the same call.
    """
    folder = Path(workdir).expanduser()
    stored = hosts.on_first(_keys_of_edition_1)(folder)
    with hosts.together():
        settings = run_settings(_as_begun(config, stored) if stored else config)
    return run(settings, folder)


def _keys_of_edition_1(folder: Path) -> dict[str, Any]:
    if stored_edition(folder) != 1 or "config" not in (
        saved := read_json(stored_configs(folder)[0])
    ):
        return {}
    return first_defaults() | flatten(ConfigDict(saved["config"]))


def _as_begun(config: ConfigDict, stored: dict[str, Any]) -> ConfigDict:
    """Gives back to a stored run each of its keys that differs only as the default has changed."""
    with edition(1):
        old = flatten(load_config(config.task))
    new, given = flatten(load_config(config.task)), flatten(config)
    changed = [key for key in new if given.get(key) == new[key] != old[key] == stored[key]]
    if changed:
        log.warning(
            "This run keeps the earlier defaults that it began with: %s", ", ".join(changed)
        )
    config = copy.deepcopy(config)
    config.update_from_flattened_dict({key: old[key] for key in changed})
    return config


def prepare(config: ConfigDict) -> dict[str, int]:
    """Puts a config's examples, trees and vectors into the cache, which is then all that it needs.

    Returns:
        The number of examples in each part that the config gives, phrases included.
    """
    parts = Inputs(run_settings(config)).prepare()
    return {name: len(part) for name, part in parts._asdict().items()}
