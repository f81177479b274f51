"""A run's folder, which only that run may write to."""

import importlib.metadata
import json
import os
import platform
import shutil
from pathlib import Path
from typing import Any

from flax import traverse_util

from depcnn_jax.errors import UserError
from depcnn_jax.storage import json_line, read_json, write_json

FORMAT = 1

TREC_FILES = ("test.run", "test.qrels")
_LOGS = ("history.jsonl", "pretraining.jsonl")
_REVIEW = ("evidence.json", "report.html")
_RESULTS = (*_LOGS, "predictions.jsonl", *TREC_FILES, *_REVIEW, "model", "metrics.json")
_LIBRARIES = ("depcnn_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


class Workdir:
    """The folder of the run that has this config."""

    def __init__(self, path: Path, config: dict[str, Any]) -> None:
        self.path = path
        self._run = {"config": json.loads(json.dumps(config))}  # As it will read back.
        existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
        if not existing.is_dir():
            raise UserError(f"{existing} is a file; name a folder with --workdir")
        if not os.access(existing, os.W_OK) and not self.finished():
            raise UserError(f"cannot write in {existing}; name another folder with --workdir")
        self._refuse_another_run()

    def check_inputs(self, inputs: dict[str, str]) -> None:
        """Refuses to go on if the data, parser or vectors are not those that the run began with."""
        self._run["inputs"] = inputs
        self._refuse_another_run()

    def finished(self) -> dict[str, Any] | None:
        """Returns the run's metrics if it has come to its end. They are written last."""
        metrics = self.path / "metrics.json"
        return read_json(metrics) if metrics.exists() else None

    def start(self) -> None:
        """Claims the folder, and clears what an unfinished attempt at the same run left."""
        self._refuse_another_run()  # One may have begun while we prepared.
        self.path.mkdir(parents=True, exist_ok=True)
        versions = {name: _version(name) for name in _LIBRARIES}
        versions["python"] = platform.python_version()
        write_json(self.path / "config.json", {"format": FORMAT, **self._run, "versions": versions})
        for result in (self.path / name for name in _RESULTS):
            if result.is_dir():
                shutil.rmtree(result)
            result.unlink(missing_ok=True)

    def append(self, log: str, line: dict[str, Any]) -> None:
        with (self.path / f"{log}.jsonl").open("a", encoding="utf-8") as file:
            file.write(json_line(line))

    def _refuse_another_run(self) -> None:
        taken = [name for name in ("config.json", *_RESULTS) if (self.path / name).exists()]
        if not taken:
            return
        try:
            saved = read_json(self.path / "config.json")
            theirs = traverse_util.flatten_dict({part: saved[part] for part in self._run}, sep=".")
        except (OSError, ValueError, LookupError, TypeError):
            raise UserError(
                f"{self.path} already holds {taken[0]}, from something else; name another --workdir"
            ) from None
        ours = traverse_util.flatten_dict(self._run, sep=".")
        if differing := [key for key in sorted(ours | theirs) if ours.get(key) != theirs.get(key)]:
            raise UserError(
                f"{self.path} holds another run, which differs in {', '.join(differing)}; "
                "name another --workdir, or delete that one"
            )


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # Run from a clone that is not installed.
        return None
