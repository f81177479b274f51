"""What `train.dtype=auto` means on this machine.

The settings keep `auto`, so that a run can resume on another kind of machine.
"""

import dataclasses
from pathlib import Path

import jax

from depcnn_jax.settings import AUTO
from depcnn_jax.training.settings import TrainSettings

_CPU_INFO = Path("/proc/cpuinfo")


def with_chosen_dtype(settings: TrainSettings, has_transformer: bool) -> TrainSettings:
    """Only a transformer on a CPU is known to gain from bfloat16."""
    if settings.dtype != AUTO:
        return settings
    gains = has_transformer and jax.default_backend() == "cpu" and _cpu_has_bfloat16()
    return dataclasses.replace(settings, dtype="bfloat16" if gains else "float32")


def _cpu_has_bfloat16() -> bool:
    try:
        return "avx512_bf16" in _CPU_INFO.read_text("utf-8").split()
    except OSError:  # Only Linux has the file.
        return False
