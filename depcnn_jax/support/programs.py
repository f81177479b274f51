"""Keeps a process that runs many jobs from filling up with compiled programs."""

import jax
from jax.extend.backend import get_backend

# On a CPU, each holds about 10 MB and 160 memory mappings, of which Linux allows 65,530.
MAX_PROGRAMS = 100


def release_programs() -> None:
    """Comes before each job, and drops JAX's compiled programs once there are too many.

    JAX keeps one for every shape of network that it has met. Those still in use compile again.
    """
    if len(get_backend().live_executables()) > MAX_PROGRAMS:
        jax.clear_caches()
