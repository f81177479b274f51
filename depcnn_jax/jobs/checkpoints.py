"""Training's progress on disk."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

from depcnn_jax.arrays import load_arrays, save_arrays
from depcnn_jax.errors import UserError, brief
from depcnn_jax.storage import atomic, damage, read_json, remove, write_checksums, write_json
from depcnn_jax.training.history import TrainingProgress

log = logging.getLogger(__name__)

FORMAT = 2
_ARRAYS = ("state", "best_params", "frozen")
_FORMAT_1_NAMES = {"best": "best_params", "optimizer": "opt_state", "average": "averaged_params"}


class Checkpoint(NamedTuple):
    """The progress, and the time that all attempts at the run have taken up to there."""

    progress: TrainingProgress
    elapsed: float = 0.0


class Checkpoints:
    """A folder of numbered checkpoints, in which the two newest good ones are kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last_good: Path | None = None

    def newest(self) -> Checkpoint | None:
        """Returns the newest checkpoint that is whole."""
        for path in reversed(self._paths()):
            if cause := damage(path):  # Orbax would load altered numbers.
                log.warning("Passing over the damaged checkpoint %s (%s)", path, cause)
                continue
            counts = read_json(path / "progress.json")
            if (version := counts.pop("format")) > FORMAT:
                raise UserError(f"{path} is from a newer version; upgrade depcnn_jax")
            self._last_good = path
            arrays, elapsed = load_arrays(path / "arrays"), counts.pop("elapsed")
            if version == 1:
                arrays = _renamed(arrays | {"state": _renamed(arrays["state"])})
            return Checkpoint(TrainingProgress(**counts, **arrays), elapsed)
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """Adds a checkpoint, whole or not at all, and only then removes older ones."""
        older = self._paths()
        path = self._folder / f"{int(older[-1].name) + 1 if older else 1:06}"
        counts = {"format": FORMAT, "elapsed": checkpoint.elapsed, **vars(checkpoint.progress)}
        arrays = {name: counts.pop(name) for name in _ARRAYS}
        try:
            self._folder.mkdir(exist_ok=True)
            with atomic(path) as scratch:
                scratch.mkdir()
                save_arrays(scratch / "arrays", arrays)
                write_json(scratch / "progress.json", counts)
                write_checksums(scratch)
        except OSError as error:
            raise UserError(
                f"cannot write a checkpoint in {self._folder} ({brief(error)}); "
                "check the disk and its free space, and run the same command to go on"
            ) from None
        for stale in set(older) - {self._last_good}:
            remove(stale)
        self._last_good = path

    def _paths(self) -> list[Path]:
        paths = (path for path in self._folder.glob("*") if path.name.isdecimal())
        return sorted(paths, key=lambda path: int(path.name))


def _renamed(arrays: dict[str, Any]) -> dict[str, Any]:
    return {_FORMAT_1_NAMES.get(name, name): value for name, value in arrays.items()}
