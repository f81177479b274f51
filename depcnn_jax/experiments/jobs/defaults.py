"""Finds stored runs again after a default has changed: each keeps those that it began with."""

import contextlib
import copy
import dataclasses
import logging
import re
from pathlib import Path

from ml_collections import ConfigDict

from depcnn_jax import migrations
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import flatten, load_config, split_name
from depcnn_jax.experiments.config.tracking import default_origins
from depcnn_jax.migrations import DEFAULTS_VERSION
from depcnn_jax.settings import RunSettings
from depcnn_jax.support.storage import digest, read_json

log = logging.getLogger(__name__)


def stored_defaults_version(workdir: Path) -> int:
    """Returns the version of the defaults that a workdir began with, or for a new one today's.

    The folds of one cross-validation, which may be trained as separate jobs, share a version.
    """
    whole = workdir.parent if re.fullmatch(r"fold\d+", workdir.name) else workdir
    versions = [DEFAULTS_VERSION]
    for path in (workdir / "config.json", whole / "config.json", *whole.glob("fold*/config.json")):
        # `Workdir.check` refuses what cannot be read.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AssertionError):
            versions.append(migrations.workdir_description(read_json(path))["defaults"])
    return min(versions)


def with_defaults_of(version: int, config: ConfigDict, warn: bool = False) -> ConfigDict:
    """Returns the config as the same command or program gave it in a version of the defaults."""
    values = flatten(config)
    earlier = migrations.earlier_defaults(
        default_origins(config), version, lambda name: flatten(load_config(name))
    )
    if not (changed := {key: value for key, value in earlier.items() if value != values[key]}):
        return config
    if warn:
        listed = ", ".join(f"{key}={value}" for key, value in changed.items())
        log.warning("This run keeps the earlier defaults that it began with: %s", listed)
    config = copy.deepcopy(config)
    config.update_from_flattened_dict(changed)
    return config


def settings_in(version: int, config: ConfigDict) -> RunSettings:
    """Returns the settings that a config from `with_defaults_of` had in that version."""
    settings = run_settings(config)
    parser = migrations.earlier_parser(flatten(config), version)
    return dataclasses.replace(settings, parser=parser) if parser else settings


def default_workdir(name: str, config: ConfigDict) -> Path:
    """Returns `runs/CONFIG-HASH`, or the folder that the command made in an earlier version."""
    file, recipe = split_name(name)
    stem = "-".join(filter(None, [Path(file).stem, recipe]))

    def named(version: int) -> Path:
        keys = migrations.naming_keys(flatten(with_defaults_of(version, config)), "job.")
        return Path("runs", f"{stem}-{digest(keys)[:8]}")

    for version in range(DEFAULTS_VERSION, 0, -1):
        if (path := named(version)).exists() and stored_defaults_version(path) <= version:
            return path
    return named(DEFAULTS_VERSION)
