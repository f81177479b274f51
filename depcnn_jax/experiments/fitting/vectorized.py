"""When several networks train as one vmapped program, and what happens if that fails."""

import logging
from collections.abc import Callable, Sequence

import jax

from depcnn_jax.experiments.fitting.fine_tuning import is_large
from depcnn_jax.settings import RunSettings
from depcnn_jax.support.errors import brief
from depcnn_jax.training.loop import TrainingLoop
from depcnn_jax.training.vmapped import train_vmapped

log = logging.getLogger(__name__)

_ON_AN_ACCELERATOR = 32


def max_vmapped_runs(settings: RunSettings) -> int:
    """Returns the most networks to train as one program. On a CPU they are no faster so."""
    job = settings.job
    if jax.process_count() > 1 or job.profile or is_large(settings):
        return 1
    return job.together or (1 if jax.default_backend() == "cpu" else _ON_AN_ACCELERATOR)


def train_together(make_loops: Callable[[], Sequence[TrainingLoop]]) -> None:
    """Trains the loops as one program. After a failure each runs alone, and reports its own."""
    try:
        if loops := make_loops():
            log.info("Training %d networks together; the epochs shown are of one", len(loops))
            train_vmapped(loops)
    except Exception as error:  # Most likely, there is too little memory for all at once.
        log.warning("These networks go on one by one, as together they failed: %s", brief(error))
