"""Kills a real run again and again, and checks that it ends as an unbroken one does.

    python tools/kill_run.py [--kills=30] [--seed=0] --config=trec [--config.KEY=VALUE ...]

The killed run starts with an empty cache. Most signals are SIGKILL, and the rest SIGTERM.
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

from depcnn_jax.storage import read_json, read_json_lines

MOMENTS = ("start-up", "training", "checkpoint")


class Run:
    """One command, with a workdir and a cache of its own."""

    def __init__(self, folder: Path, flags: list[str]) -> None:
        self.workdir, self._log = folder / "run", folder / "log"
        self._command = [sys.executable, "-m", "depcnn_jax.main", f"--workdir={self.workdir}"]
        self._command += flags
        self._environment = os.environ | {"DEPCNN_CACHE_DIR": str(folder / "cache")}
        folder.mkdir()

    def start(self) -> None:
        self._scratch, self._started = set(self._scratch_folders()), time.monotonic()
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                self._command, stdout=log, stderr=log, env=self._environment
            )

    def wait(self, until: Callable[[], bool] = lambda: False) -> bool:
        """Returns whether the process is still running."""
        while (status := self._process.poll()) is None and not until():
            time.sleep(0.005)
        if status:
            sys.exit(f"The run failed with status {status}:\n{self._log.read_text()}")
        return status is None

    def kill(self, number: int) -> bool:
        """Returns whether the signal was what ended the process."""
        self._process.send_signal(number)
        return self._process.wait() in (-number, 128 + number)

    def start_up(self) -> float:
        """Waits for training to begin, and returns how long after the start it did."""
        self.wait(self.is_training)
        return time.monotonic() - self._started

    def is_training(self) -> bool:
        return self.logged("Examples:")

    def logged(self, words: str) -> bool:
        return words in self._log.read_text()

    def is_writing_a_checkpoint(self) -> bool:
        return not self._scratch.issuperset(self._scratch_folders())

    def epochs(self) -> list[dict]:
        folders = sorted(self.workdir.glob("fold*")) or [self.workdir]
        logs = (f / f"{name}.jsonl" for f in folders for name in ("pretraining", "history"))
        return [line for log in logs if log.exists() for line in read_json_lines(log)]

    def outcome(self) -> dict[str, object]:
        return {
            "predictions": (self.workdir / "predictions.jsonl").read_bytes(),
            "history": [line | {"train_seconds": 0} for line in self.epochs()],
        }

    def _scratch_folders(self) -> list[Path]:
        places = ("checkpoints/.*.tmp", "fold*/checkpoints/.*.tmp")
        return [path for place in places for path in self.workdir.glob(place)]


def wait_for(run: Run, moment: str, epoch: int, pause: float) -> bool:
    """Returns at that moment after `epoch`, and a pause. False means that the run ended first."""
    if moment == "results":
        run.wait(lambda: run.is_training() and (run.workdir / "model").exists())
    elif moment != "start-up":
        run.wait(lambda: run.is_training() and len(run.epochs()) >= epoch)
    if moment == "checkpoint":
        run.wait(run.is_writing_a_checkpoint)
    end = time.monotonic() + pause
    return run.wait(lambda: time.monotonic() >= end or (moment == "start-up" and run.is_training()))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--kills", type=int, default=30)
    options.add_argument("--seed", type=int, default=0)
    arguments, flags = options.parse_known_args()
    rng, landed = random.Random(arguments.seed), collections.Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        unbroken, killed = Run(Path(folder, "unbroken"), flags), Run(Path(folder, "killed"), flags)
        unbroken.start()
        start_up = unbroken.start_up()
        unbroken.wait()
        epochs = len(unbroken.epochs())
        epoch_seconds = read_json(unbroken.workdir / "metrics.json")["seconds"]["train"] / epochs

        moments = [MOMENTS[n % len(MOMENTS)] for n in range(arguments.kills - 1)] + ["results"]
        targets = sorted(rng.randrange(max(epochs * 3 // 4, 1)) for _ in moments)
        for moment, epoch in zip(moments, targets, strict=True):
            longest = {"start-up": start_up, "training": 2 * epoch_seconds}.get(moment, 0.03)
            number = signal.SIGTERM if rng.random() < 0.2 else signal.SIGKILL
            killed.start()
            if moment != "start-up":
                start_up = killed.start_up()  # It shortens as the cache fills.
            if not (
                wait_for(killed, moment, epoch, rng.uniform(0, longest)) and killed.kill(number)
            ):
                sys.exit("The run ended before a kill; give it more epochs")
            torn = "; a checkpoint is half-written" * killed.is_writing_a_checkpoint()
            print(f"{number.name} at {moment}, with {len(killed.epochs())} epochs done{torn}")
            landed[number.name] += 1
        killed.start()
        killed.wait()

        if not (killed.logged("Resuming after") or killed.logged("holds this run, finished")):
            sys.exit("The last attempt did not resume")
        wanted, got = unbroken.outcome(), killed.outcome()
        if differing := [name for name in wanted if wanted[name] != got[name]]:
            sys.exit(f"The killed run differs in its {' and '.join(differing)}")
        print(
            f"After {dict(landed)}, the predictions and {epochs} epochs of history are identical."
        )


if __name__ == "__main__":
    main()
