"""Kills a real run or comparison again and again, and checks that it ends as an unbroken one does.

    python tools/checks/kill_run.py [--kills=30] [--seed=0] [compare] --config=trec [FLAG ...]

Each round starts with an empty cache and workdir, and is killed up to 20 times on its way to the
end. Most signals are SIGKILL, and the rest SIGTERM.
"""

import argparse
import collections
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from depcnn_jax.support.storage import read_json_lines

# The moments of a round's kills, in order, with the longest pause in seconds after each has come.
ROUND = [
    ("start-up", 4.0),
    *[("parsing", 0.5)] * 4,
    *[("training", 0.5), ("checkpoint", 0.03)] * 5,
    *[("saving", 0.3)] * 5,
]


class Run:
    """One command, with a workdir and a cache of its own."""

    def __init__(self, folder: Path, flags: list[str]) -> None:
        self.workdir, self._log, self._cache = folder / "run", folder / "log", folder / "cache"
        self._command = [sys.executable, "-m", "depcnn_jax.main", *flags]
        self._command.extend([f"--workdir={self.workdir}", "--config.job.checkpoint_epochs=1"])
        self._environment = os.environ | {"DEPCNN_CACHE_DIR": str(self._cache)}
        folder.mkdir()

    def start(self) -> None:
        self._before = {moment: self._signs(moment) for moment, _ in ROUND}
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )

    def wait(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Returns whether the process is still running."""
        while (status := self._process.poll()) is None and not until():
            time.sleep(0.02)
        if status:
            sys.exit(f"The run failed with status {status}:\n{self._log.read_text()}")
        return status is None

    def kill(self, number: int) -> bool:
        """Returns whether the signal was what ended the process."""
        self._process.send_signal(number)
        return self._process.wait() in (-number, 128 + number)

    def reached(self, moment: str) -> str:
        """Returns this moment if the attempt has come to it, or the later one that came instead."""
        if moment == "start-up":
            return moment
        later = {
            "parsing": ["training", "saving"],
            "training": ["saving"],
            "checkpoint": ["saving"],
        }
        moments = (moment, *later.get(moment, ()))
        return next((m for m in moments if self._signs(m) - self._before[m]), "")

    def outcome(self) -> dict[str, object]:
        contents: dict[str, object] = {}
        for name in ("predictions.jsonl", "history.jsonl", "pretraining.jsonl", "runs.jsonl"):
            for path in self.workdir.rglob(name):
                lines = [
                    line | {"train_seconds": 0, "seconds": 0} for line in read_json_lines(path)
                ]
                contents[str(path.relative_to(self.workdir))] = lines
        return contents

    def _signs(self, moment: str) -> set[object]:
        """Returns what work of this kind has left on disk."""
        if moment == "parsing":
            return set(self._cache.glob("parses/*/*.zip"))
        paths = set[object]()
        for folder, folders, files in os.walk(self.workdir):
            is_checkpoints = folder.endswith("checkpoints")
            for path in (Path(folder, name) for name in (*folders, *files)):
                is_scratch_folder = path.suffix == ".tmp" and path.name in folders
                if {
                    "training": is_checkpoints and path.name.isdecimal(),
                    "checkpoint": is_checkpoints and is_scratch_folder,
                    "saving": path.name == "predictions.jsonl"
                    or (
                        not is_checkpoints and is_scratch_folder and (path / "model.json").exists()
                    ),
                }.get(moment):
                    paths.add(path)
            folders[:] = () if is_checkpoints else [f for f in folders if not f.endswith(".tmp")]
        return paths


def kill_through(run: Run, most: int, rng: random.Random) -> list[str]:
    """Brings a run to its end, and returns the moment and the signal of each kill."""
    landed: list[str] = []
    for moment, longest in ROUND:
        number = signal.SIGTERM if rng.random() < 0.2 else signal.SIGKILL
        if len(landed) == most:
            break
        run.start()
        came = ""

        def has_come(moment: str = moment) -> bool:
            nonlocal came
            return bool(came := run.reached(moment))

        if not run.wait(has_come):
            return landed
        time.sleep(rng.uniform(0, longest))
        if not run.kill(number):
            break
        landed.append(f"{number.name} at {came}")
    run.start()
    run.wait()
    return landed


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    options.add_argument("--kills", type=int, default=30)
    options.add_argument("--seed", type=int, default=0)
    arguments, flags = options.parse_known_args()
    rng, landed = random.Random(arguments.seed), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        unbroken = Run(Path(folder, "unbroken"), flags)
        unbroken.start()
        unbroken.wait()
        if not (wanted := unbroken.outcome()):
            sys.exit("The command left no results to compare")
        while left := arguments.kills - landed.total():
            killed = Run(Path(folder, f"after{landed.total()}"), flags)
            if not (kills := kill_through(killed, left, rng)):
                sys.exit("The run ended before any kill")
            landed.update(kills)
            got = killed.outcome()
            if differing := [name for name in wanted | got if wanted.get(name) != got.get(name)]:
                sys.exit(f"After {kills}, these differ: {', '.join(differing)}")
            print(f"{landed.total()} kills so far, and the results are identical", flush=True)
    print(*(f"{count:4} {kill}" for kill, count in sorted(landed.items())), sep="\n")


if __name__ == "__main__":
    main()
