"""Trains the networks of several runs together, up to each one's last checkpoint."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from depcnn_jax.errors import brief
from depcnn_jax.jobs.lock import notice
from depcnn_jax.jobs.supervisor import Supervisor, run_together
from depcnn_jax.jobs.workdir import Workdir
from depcnn_jax.pipeline.inputs import Inputs
from depcnn_jax.pipeline.linear_learners import trains_a_network
from depcnn_jax.pipeline.network_learner import training_loops
from depcnn_jax.training.cohort import cohort_size
from depcnn_jax.training.loop import TrainingLoop

log = logging.getLogger(__name__)

Run = tuple[Inputs, Path]


def trained_in_cohorts(runs: Sequence[Run]) -> Iterator[Run]:
    """Yields each run in order, for the caller to take to its end from its checkpoints.

    So a cohort only saves time. If it fails, each run goes on alone, and reports its own failure.
    """
    size = (
        max(cohort_size(runs[0][0].settings.job) // runs[0][0].settings.ensemble, 1) if runs else 1
    )
    for first in range(0, len(runs), size):
        if len(cohort := runs[first : first + size]) > 1:
            try:
                _train(cohort)
            except Exception as error:
                log.warning(
                    "These runs go on one by one, as together they failed: %s", brief(error)
                )
        yield from cohort


def _train(runs: Sequence[Run]) -> None:
    supervisors = dict[TrainingLoop, Supervisor]()
    for _, folder in runs:
        notice(folder)
    with contextlib.ExitStack() as locks:
        for folder, inputs in {folder: inputs for inputs, folder in runs}.items():
            settings, workdir = inputs.settings, Workdir(folder, inputs.settings)
            workdir.check_inputs(inputs.identities)
            if workdir.finished() or not settings.has_network:
                continue
            locks.enter_context(workdir.held())
            _, (train, dev, _) = inputs.encode(inputs.splits(settings.data.fold)._replace(test=[]))
            if trains_a_network(inputs, dev) and not workdir.finished():
                workdir.start()
                for loop, own in zip(
                    training_loops(inputs, train, dev), workdir.members, strict=True
                ):
                    supervisors[loop] = Supervisor(workdir, own, settings.job)
        if supervisors:
            log.info("Training %d networks together; the epochs shown are of one", len(supervisors))
            run_together(supervisors)
