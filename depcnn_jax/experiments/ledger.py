"""A comparison's folder, and a line for each run that was finished in it."""

import base64
import contextlib
import logging
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from depcnn_jax.errors import UserError
from depcnn_jax.evaluation.evidence import Evidence
from depcnn_jax.experiments.grid import Run
from depcnn_jax.jobs.provenance import SOURCE
from depcnn_jax.jobs.workdir import stored_edition
from depcnn_jax.storage import read_json, read_json_lines, remove, write_json_lines, write_text

log = logging.getLogger(__name__)

FORMAT = 2  # A line of format 1 always has test, and has no parameters or curves.
OUTPUTS = ("results.json", "table.md", "table.tex", "results.html", "runs.csv")

_KEPT = ("dev", "test", "epoch", "setting", "warning", "parameters", "seconds", "provenance")

Record = dict[str, Any]


class Ledger:
    """Holds all that the statistics need of each run, so that the runs' folders can be deleted.

    A run counts as finished once it has been scored on the ledger's `part`.
    Tasks of a job array may overwrite each other's lines. That loses nothing, since each reads the
    lines that it lacks from the runs' folders.
    """

    def __init__(self, folder: Path, part: str) -> None:
        self.folder, self.part, self._path = folder, part, folder / "runs.jsonl"
        self._records: dict[str, Record] = {}
        taken = [name for name in (*OUTPUTS, "config.json") if (folder / name).exists()]
        if taken and not self._path.exists():
            raise self._foreign(taken[0])
        folder.mkdir(parents=True, exist_ok=True)
        self.update([])

    def workdir(self, run: Run) -> Path:
        return self.folder / "runs" / run.name

    def record(self, run: Run) -> Record | None:
        """Returns the run's line, if it has finished."""
        if self.part not in self._records.get(run.name, {}):
            with contextlib.suppress(FileNotFoundError):
                self._records[run.name] = _record(run, self.workdir(run))
        return found if self.part in (found := self._records.get(run.name, {})) else None

    def update(self, runs: Iterable[Run]) -> None:
        """Adds the lines of those runs that have finished to the file."""
        stored = self._read()
        self._records = merged([*stored.values(), *self._records.values()])
        for run in runs:
            self.record(run)
        if self._records != stored or not self._path.exists():
            write_json_lines(self._path, (line for _, line in sorted(self._records.items())))

    def failure(self, run: Run) -> str | None:
        """Returns what ended the last attempt at a run that has not finished."""
        path = self.workdir(run) / "failure.txt"
        return path.read_text("utf-8") if not self.record(run) and path.exists() else None

    def note_failure(self, run: Run, cause: str | None) -> None:
        path = self.workdir(run) / "failure.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text(path, cause) if cause else remove(path)

    def _read(self) -> dict[str, Record]:
        try:
            lines = read_json_lines(self._path) if self._path.exists() else []
            is_newer = any(line["format"] > FORMAT for line in lines)
            records = {line["run"]: line for line in lines}
        except (ValueError, LookupError, TypeError):
            raise self._foreign(self._path.name) from None
        if is_newer:
            raise UserError(f"{self.folder} is from a newer version; upgrade depcnn_jax")
        return records

    def _foreign(self, name: str) -> UserError:
        return UserError(
            f"{self.folder} already holds {name}, from something else; name another --workdir"
        )


def merged(lines: Iterable[Record]) -> dict[str, Record]:
    """Returns lines by their runs' names. A later one wins, unless only the earlier has test."""
    return {line["run"]: line for line in sorted(lines, key=lambda line: "test" in line)}


def first_edition(folder: Path) -> int | None:
    """Returns 1 if a comparison began with the first edition of defaults, which it then keeps."""
    lines = []
    with contextlib.suppress(OSError, ValueError):  # A `Ledger` will refuse what is damaged.
        lines = read_json_lines(folder / "runs.jsonl")
    is_old = any(isinstance(line, dict) and "provenance" not in line for line in lines)
    if is_old or any(stored_edition(run) == 1 for run in folder.glob("runs/*/*")):
        log.warning("%s keeps the earlier defaults for your own files that it began with", folder)
        return 1
    return None


def is_from_other_code(record: Record) -> bool:
    """Tells whether any of the run was made by another source of the package, or an unknown one."""
    return {origin["source"] for origin in record.get("provenance", ())} != {SOURCE}


def outcomes(record: Record, part: str) -> Float[np.ndarray, " examples"]:
    packed = base64.b64decode(record["outcomes"][part])
    return np.frombuffer(zlib.decompress(packed), "<f4").astype(float)


def _record(run: Run, workdir: Path) -> Record:
    metrics = read_json(workdir / "metrics.json")
    evidence = Evidence(**read_json(workdir / "evidence.json"))
    bands = run.inputs.task.by_length(evidence)
    found = {"dev": evidence.dev_outcomes} | (
        {"test": evidence.outcomes} if "test" in metrics else {}
    )
    history = read_json_lines(workdir / "history.jsonl")
    epochs = [line["dev"] | {"loss": line["loss"]} for line in history]
    curves = {
        name: [round(own[name], 6) for own in epochs] for name in ("loss", *run.inputs.task.goals)
    }
    return {
        "format": FORMAT,
        "run": run.name,
        "seed": run.inputs.settings.seed,
        "fold": run.inputs.settings.data.fold,
        **{key: metrics[key] for key in _KEPT if key in metrics},
        "curves": curves,
        "by_length": [[band["shortest"], band["longest"], band["accuracy"]] for band in bands],
        "examples": dict(zip(found, evidence.identities, strict=False)),
        "outcomes": {
            part: base64.b64encode(zlib.compress(np.array(values, "<f4").tobytes(), 9)).decode()
            for part, values in found.items()
        },
    }
