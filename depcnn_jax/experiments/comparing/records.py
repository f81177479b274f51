"""A comparison's folder, and a record of each run that was finished in it."""

import base64
import contextlib
import dataclasses
import json
import re
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from depcnn_jax import migrations
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.jobs.defaults import Defaults, StoredDefaults, stored_defaults
from depcnn_jax.experiments.jobs.provenance import SOURCE
from depcnn_jax.experiments.jobs.workdir import Workdir
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.experiments.run import Run
from depcnn_jax.support.storage import digest, read_json_lines, remove, write_json_lines, write_text
from depcnn_jax.tasks.evaluation.clusters import numbered
from depcnn_jax.trees.errors import UserError

FORMAT = 4
OUTPUTS = ("results.json", "table.md", "table.tex", "results.html", "runs.csv")

_KEPT = ("dev", "test", "epoch", "setting", "warning", "parameters", "seconds", "provenance")

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class PlannedRun:
    """One seed or fold of a cell. Its `name` is the same in every grid that has it."""

    name: str
    inputs: Inputs
    defaults: Defaults

    @classmethod
    def of(cls, config: ConfigDict, inputs: Inputs, defaults: Defaults) -> "PlannedRun":
        """Changed data or an edited plugin makes new runs, and the others still count."""
        settings = inputs.settings
        keys = defaults.naming_keys(config, "job.", "review.")
        keys = {key: value for key, value in keys.items() if key not in ("seed", "data.fold")}
        hashes = migrations.input_identities(
            inputs.identities, inputs.parser.name, defaults.release
        )
        model = re.sub(r"\W", "_", settings.model_name)
        fold = f"-fold{settings.data.fold}" if settings.data.fold >= 0 else ""
        name = f"{model}-{digest([keys, hashes])[:10]}/seed{settings.seed}{fold}"
        return cls(name, inputs, defaults)


class RunRecords:
    """Holds all that the statistics need of each run, so that the runs' folders can be deleted.

    A run counts as finished once it has been scored on the comparison's `part`.
    Tasks of a job array may overwrite each other's lines. That loses nothing, since each reads the
    lines that it lacks from the runs' folders.
    """

    def __init__(self, folder: Path, part: str) -> None:
        self.folder = folder
        self.part = part
        self._path = folder / "runs.jsonl"
        taken = [name for name in (*OUTPUTS, "config.json") if (folder / name).exists()]
        if taken and not self._path.exists():
            raise self._foreign(taken[0])
        self._records = self._read()

    def begun(self) -> dict[str, StoredDefaults | None]:
        """Returns the defaults of each run that was begun here, by its name."""
        folders = self.folder.glob("runs/*/*")
        found = {f"{path.parent.name}/{path.name}": stored_defaults(path) for path in folders}
        return found | {name: migrations.record_defaults(r) for name, r in self._records.items()}

    def located(self, run: PlannedRun) -> Run:
        """Returns the run with its workdir."""
        path = self.folder / "runs" / run.name
        return Run(run.inputs, Workdir(path, run.inputs.settings, run.defaults))

    def record(self, run: PlannedRun) -> Record | None:
        """Returns the run's line, if it has finished."""
        if self.part not in self._records.get(run.name, {}):
            with contextlib.suppress(FileNotFoundError):
                self._records[run.name] = _record(run, self.located(run).workdir)
        record = self._records.get(run.name, {})
        return record if self.part in record else None

    def update(self, runs: Iterable[PlannedRun]) -> None:
        """Adds the lines of those runs that have finished to the file."""
        self.folder.mkdir(parents=True, exist_ok=True)
        stored = self._read()
        self._records = merged([*stored.values(), *self._records.values()])
        for run in runs:
            self.record(run)
        if self._records != stored or not self._path.exists():
            write_json_lines(self._path, (line for _, line in sorted(self._records.items())))

    def failure(self, run: PlannedRun) -> str | None:
        """Returns what ended the last attempt at a run that has not finished."""
        path = self.folder / "runs" / run.name / "failure.txt"
        return path.read_text("utf-8") if not self.record(run) and path.exists() else None

    def note_failure(self, run: PlannedRun, cause: str | None) -> None:
        path = self.folder / "runs" / run.name / "failure.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        if cause:
            write_text(path, cause)
        else:
            remove(path)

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


def is_from_other_code(record: Record) -> bool:
    """Tells whether any of the run was made by another source of the package, or an unknown one."""
    return {origin["source"] for origin in record.get("provenance", ())} != {SOURCE}


def outcomes(record: Record, part: str) -> Float[np.ndarray, " examples"]:
    """Unpacks a run's per-example scores on dev or test."""
    return _unpacked(record["outcomes"][part])


def clusters(record: Record, part: str) -> list[int]:
    """Numbers the examples alike where they share a first text, if the record says which do."""
    packed = record.get("clusters", {}).get(part)
    return _unpacked(packed).astype(int).tolist() if packed else []


def _packed(values: Sequence[float]) -> str:
    return base64.b64encode(zlib.compress(np.array(values, "<f4").tobytes(), 9)).decode()


def _unpacked(packed: str) -> Float[np.ndarray, " examples"]:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<f4").astype(float)


def _record(run: PlannedRun, workdir: Workdir) -> Record:
    metrics = workdir.metrics()
    per_example = workdir.per_example_results()
    settings, task = run.inputs.settings, run.inputs.task
    scores = {"dev": per_example.dev_outcomes}
    if "test" in metrics:
        scores["test"] = per_example.outcomes
    scored, numbers = "test" if "test" in metrics else "dev", numbered(per_example.cluster_ids)
    epochs = [entry["dev"] | {"loss": entry["loss"]} for entry in workdir.history()]
    bands = presentation(task).by_length(per_example)
    return {
        "format": FORMAT,
        "run": run.name,
        "seed": settings.seed,
        "fold": settings.data.fold,
        "config": json.loads(json.dumps(settings.to_dict())),
        "inputs": run.inputs.identities,
        "defaults": json.loads(json.dumps(run.defaults.to_stored())),
        **{key: metrics[key] for key in (*_KEPT, "unlabelled") if key in metrics},
        "curves": {name: [round(e[name], 6) for e in epochs] for name in ("loss", *task.goals)},
        "by_length": [[band["shortest"], band["longest"], band["accuracy"]] for band in bands],
        "examples": dict(zip(scores, per_example.identities, strict=False)),
        "outcomes": {part: _packed(values) for part, values in scores.items()},
        "clusters": {scored: _packed(numbers)} if len(set(numbers)) < len(numbers) else {},
    }
