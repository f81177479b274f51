"""All that a run needs to go on, and how it is kept on disk."""

import dataclasses
import hashlib
import logging
from pathlib import Path
from typing import Any

from depcnn_jax.arrays import load_arrays, save_arrays
from depcnn_jax.errors import UserError, brief
from depcnn_jax.models.network import Params
from depcnn_jax.storage import atomic, read_json, remove, write_json

log = logging.getLogger(__name__)

FORMAT = 1
_ARRAYS = ("state", "best", "frozen")


@dataclasses.dataclass
class Checkpoint:
    """How far training has come. Data order and dropout follow from the seed and these counts.

    Attributes:
        logs: A line for each finished epoch, by stage. The last stage is the current one. The best
            epoch and early stopping follow from these lines.
        steps: The steps taken of the unfinished epoch, with their total `loss` and `seconds`.
        compile_seconds: The time spent compiling steps.
        elapsed: The time that all attempts at the fit have taken, up to here.
        state: The step count, parameters, their average and the optimiser's state.
        best: The weights of the stage's best epoch.
        frozen: What the stage before passed on.
    """

    logs: dict[str, list[dict[str, Any]]] = dataclasses.field(default_factory=dict)
    steps: int = 0
    loss: float = 0.0
    seconds: float = 0.0
    compile_seconds: float = 0.0
    elapsed: float = 0.0
    state: dict[str, Any] = dataclasses.field(default_factory=dict)
    best: Params = dataclasses.field(default_factory=dict)
    frozen: Params = dataclasses.field(default_factory=dict)

    @property
    def stage(self) -> str:
        return [*self.logs][-1]

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.logs[self.stage]

    @property
    def place(self) -> str:
        """Where it was taken, in words."""
        done = len(self.history)
        place = f"step {self.steps} of epoch {done + 1}" if self.steps else f"epoch {done}"
        return place if self.stage == "history" else f"{place} of {self.stage}"

    def begin(self, stage: str) -> None:
        """Starts a stage, on top of the last one's best weights."""
        self.frozen = {part: params for part, params in self.best.items() if part != "head"}
        self.logs[stage], self.state, self.best = [], {}, {}


class Checkpoints:
    """A folder of numbered checkpoints, in which the two newest good ones are kept."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._last_good: Path | None = None

    def newest(self) -> Checkpoint | None:
        """Returns the newest checkpoint that is whole."""
        for path in reversed(self._paths()):
            if damage := _damage(path):
                log.warning("Passing over the damaged checkpoint %s (%s)", path, damage)
                continue
            counts = read_json(path / "progress.json")
            if counts.pop("format") > FORMAT:
                raise UserError(f"{path} is from a newer version; upgrade depcnn_jax")
            self._last_good = path
            return Checkpoint(**counts, **load_arrays(path / "arrays"))
        return None

    def save(self, checkpoint: Checkpoint) -> None:
        """Adds a checkpoint, whole or not at all, and only then removes older ones."""
        older = self._paths()
        path = self._folder / f"{int(older[-1].name) + 1 if older else 1:06}"
        counts = {"format": FORMAT, **vars(checkpoint)}
        arrays = {name: counts.pop(name) for name in _ARRAYS}
        try:
            self._folder.mkdir(exist_ok=True)
            with atomic(path) as scratch:
                scratch.mkdir()
                save_arrays(scratch / "arrays", arrays)
                write_json(scratch / "progress.json", counts)
                files = (file for file in sorted(scratch.rglob("*")) if file.is_file())
                sums = {file.relative_to(scratch).as_posix(): _checksum(file) for file in files}
                write_json(scratch / "checksums.json", sums)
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


def _damage(path: Path) -> str:
    """Orbax would load altered numbers without a word, so every file is checked first."""
    try:
        sums = read_json(path / "checksums.json")
        return next((f"{n} has changed" for n in sums if _checksum(path / n) != sums[n]), "")
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        return brief(error)


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
