"""The entry points that take a config from Python."""

import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depcnn_jax.config.checks import run_settings
from depcnn_jax.jobs import hosts
from depcnn_jax.jobs.run import run
from depcnn_jax.pipeline.inputs import Inputs


def train_and_evaluate(config: ConfigDict, workdir: str | os.PathLike) -> dict[str, Any]:
    """Runs a config to its end, and returns what it writes to `metrics.json`.

    If the workdir holds this run, it goes on from its last checkpoint, or if it is finished its
    metrics are returned at once. A workdir that holds another run, or a live job, is refused.
    After `jax.distributed.initialize`, every process must make the same call.
    """
    with hosts.together():
        settings = run_settings(config)
    return run(settings, Path(workdir).expanduser())


def prepare(config: ConfigDict) -> dict[str, int]:
    """Puts a config's examples, trees and vectors into the cache, which is then all that it needs.

    Returns:
        The number of examples in each part that the config gives, phrases included.
    """
    parts = Inputs(run_settings(config)).prepare()
    return {name: len(part) for name, part in parts._asdict().items()}
