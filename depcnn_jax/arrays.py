"""Trees of arrays on disk, as Orbax checkpoints that one process writes and reads."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

from depcnn_jax.errors import brief


def save_arrays(folder: Path, tree: dict[str, Any]) -> None:
    try:
        # As NumPy arrays, they carry no trace of the devices that held them.
        _checkpointer().save(folder.absolute(), jax.device_get(tree))
    except ValueError as error:  # How TensorStore reports a full disk.
        raise OSError(brief(error)) from error


def load_arrays(folder: Path) -> dict[str, Any]:
    return _checkpointer().restore(folder.absolute())


def _checkpointer() -> ocp.Checkpointer:
    # Orbax's `v1.save` waits for every process, even if only one is named as active.
    alone = ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
    handler = ocp.PyTreeCheckpointHandler(use_compression=False, multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
