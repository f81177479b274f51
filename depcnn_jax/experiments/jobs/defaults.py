"""A run stores the defaults that it began with, and keeps them when a later version has others."""

import contextlib
import dataclasses
import logging
import re
from pathlib import Path
from typing import Any, Self

from flax import traverse_util
from ml_collections import ConfigDict

from depcnn_jax import migrations
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import base_values, flatten, split_name
from depcnn_jax.experiments.config.tracking import default_origins
from depcnn_jax.experiments.jobs import released
from depcnn_jax.models.catalog import ENCODERS, encoder_keys
from depcnn_jax.settings import RunSettings
from depcnn_jax.support.storage import digest, read_json
from depcnn_jax.transformer import hub

log = logging.getLogger(__name__)

VERSION = 5  # It rises with each release, and may rise between two.

# What a run's files hold as `defaults`: the fields of `Defaults`, or the number of a release.
StoredDefaults = dict[str, Any] | int


@dataclasses.dataclass(frozen=True)
class Defaults:
    """The values that a config and a recipe gave to the keys that the user left alone.

    Attributes:
        origin: That `CONFIG:RECIPE`.
        given: The other keys that the config had. One that is in neither was added later.
        version: The value of `VERSION` at the time.
        release: The number of a release that stored no defaults, or else 0.
    """

    origin: str
    values: dict[str, Any]
    given: list[str]
    version: int = 0
    release: int = 0

    @classmethod
    def today(cls, config: ConfigDict) -> Self:
        values, origins = flatten(config), default_origins(config)
        origin = min(origins.values(), default="")
        keys = {key for key in origins if origins[key] == origin}
        if (recipe := origin.partition(":")[2]) in ENCODERS.plugins:  # Its fields are the user's.
            keys -= {"model.encoder", *encoder_keys(recipe)}
        own = {key: values[key] for key in sorted(keys)}
        return cls(origin, own, sorted(values.keys() - keys), VERSION)

    def earlier(self, stored: StoredDefaults | None) -> "Defaults | None":
        """Returns the defaults that a stored run has in place of these, if it may keep its own.

        Within a version, only an edit changes a value. That is the user's, and must be trained.
        """
        if isinstance(stored, dict):
            values = migrations.config_values(stored["values"])
            theirs = Defaults(stored["origin"], values, stored["given"], stored["version"])
            return (
                theirs if theirs.origin == self.origin and theirs.version < self.version else None
            )
        if stored not in released.RELEASES:
            return None
        values = released.defaults(stored, self.origin)
        given = [] if values else [*self.values]
        return Defaults(self.origin, values, given, release=stored)

    def to_stored(self) -> StoredDefaults:
        return self.release or {k: v for k, v in vars(self).items() if k != "release"}

    def applied_to(self, config: ConfigDict) -> ConfigDict:
        """Returns the config with these defaults. A later key has its value from settings.py."""
        today, base = Defaults.today(config), base_values()
        kept = {key: v for key, v in flatten(config).items() if key in (*today.given, *self.given)}
        known = {*base, *today.values, *encoder_keys()} - {*today.given}
        later = {key: base[key] for key in today.values if key in base}
        values = later | kept | {key: v for key, v in self.values.items() if key in known}
        return ConfigDict(traverse_util.unflatten_dict(values, sep="."))

    def settings(self, config: ConfigDict) -> RunSettings:
        """Returns the checked settings of a config that has these defaults applied."""
        settings = run_settings(config, is_released=self.release > 0)
        if self.release and released.read_chains(flatten(config)):
            return dataclasses.replace(settings, parser="chain")
        return settings

    def naming_keys(self, config: ConfigDict, *left_out: str) -> dict[str, Any]:
        """Returns the values that tell a run from others. A later key counts once it is set."""
        if self.release:
            return released.naming_keys(flatten(config), *left_out)
        base, known = base_values(), {*self.values, *self.given}
        values = {k: v for k, v in flatten(config).items() if k in known or v != base.get(k)}
        return {key: value for key, value in values.items() if not key.startswith(left_out)}

    def warn_of_changes(self, config: ConfigDict, folder: Path) -> None:
        today, kept = flatten(config), flatten(self.applied_to(config))
        changed = [key for key in today if kept.get(key, today[key]) != today[key]]
        if not str(kept.get("vectors")).startswith(hub.PREFIX):  # Then nothing reads these two.
            changed = [k for k in changed if k not in ("transformer.reads", "transformer.prompt")]
        if changed:
            log.warning(
                "%s keeps the defaults that it began with: %s; to train with today's, name another "
                "--workdir",
                folder,
                ", ".join(f"{key}={kept[key]} (now {today[key]})" for key in changed),
            )


def stored_defaults(workdir: Path) -> StoredDefaults | None:
    """Reads a workdir's. The folds of a cross-validation, even as separate jobs, share theirs."""
    whole = workdir.parent if re.fullmatch(r"fold\d+", workdir.name) else workdir
    for folder in (workdir, whole, *sorted(whole.glob("fold*"))):
        # `Workdir.check` refuses what cannot be read.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AssertionError):
            stored = migrations.workdir_description(read_json(folder / "config.json"))["defaults"]
            if isinstance(stored, int) or {*stored} >= {"origin", "values", "given", "version"}:
                return stored
    return None


def default_workdir(name: str, config: ConfigDict) -> Path:
    """Returns `runs/CONFIG-HASH`, where the hash is of what the user gave."""
    file, recipe = split_name(name)
    stem = "-".join(filter(None, [Path(file).stem, recipe]))
    today, values = Defaults.today(config), flatten(config)

    def named(keys: Any) -> Path:
        return Path("runs", f"{stem}-{digest(keys)[:8]}")

    def named_by(keys: list[str]) -> Path:
        return named([today.origin, {k: values[k] for k in keys if not k.startswith("job.")}])

    path = named_by(today.given)
    if isinstance(stored := stored_defaults(path), dict):
        # An edit of the config's file gets the folder that the same values would get as flags.
        before = migrations.config_values(stored["values"])
        edits = [key for key, value in today.values.items() if before.get(key) != value]
        edited = named_by([*today.given, *edits])
        return edited if edited.exists() or not today.earlier(stored) else path
    for release in () if path.exists() else released.RELEASES:
        theirs = today.earlier(release) or today
        old = named(theirs.naming_keys(theirs.applied_to(config), "job."))
        if stored_defaults(old) in range(1, release + 1):
            return old
    return path
