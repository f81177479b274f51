"""Trees of arrays on disk, as Orbax checkpoints that one process writes and reads."""

import errno
import os
import re
import shutil
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from depcnn_jax.errors import brief

_HEADROOM = 1 << 20


def save_arrays(folder: Path, tree: dict[str, Any]) -> None:
    tree = jax.device_get(tree)  # As NumPy arrays, they carry no trace of the devices.
    # Orbax prints pages of tracebacks when a write fails, so the usual cause is looked for first.
    disk = shutil.disk_usage(folder.parent)
    if disk.total and disk.free < _HEADROOM + sum(a.nbytes for a in jax.tree.leaves(tree)):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    try:
        _checkpointer().save(folder.absolute(), tree)
    except ValueError as error:  # How TensorStore reports what the system refused.
        code = re.search(r"os_error_code='(\d+)'", str(error))
        raise OSError(os.strerror(int(code[1])) if code else brief(error)) from error


def load_arrays(folder: Path) -> dict[str, Any]:
    return _checkpointer().restore(folder.absolute())


def _checkpointer() -> ocp.Checkpointer:
    # Orbax's `v1.save` waits for every process, even if only one is named as active.
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
