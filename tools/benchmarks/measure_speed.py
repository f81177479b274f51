"""Measures the depth layer's cost and a run on TREC, for docs/speed.md.

    python tools/benchmarks/measure_speed.py [depth] [run]

Run nothing else meanwhile.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from typing import Any

import sides
from ml_collections import ConfigDict
from sides import SPACY, training_sample

import depcnn_jax as dj

PROGRAM = [sys.executable, "-m", "depcnn_jax.main"]
STAND_INS = [f"--config.parser={SPACY}", f"--config.vectors={SPACY}"]


def seconds(function: Callable[[], Any], repeat: int = 1) -> float:
    return statistics.median(timeit.repeat(function, "gc.enable()", number=1, repeat=repeat))


def command(*arguments: str, **environment: str) -> float:
    options: dict[str, Any] = {"check": True, "capture_output": True}
    return seconds(
        lambda: subprocess.run([*PROGRAM, *arguments], env=os.environ | environment, **options)
    )


def with_stand_ins(name: str) -> ConfigDict:
    config = dj.load_config(name)
    config.parser, config.vectors = SPACY, SPACY
    return config


def epoch_ratio(*configs: ConfigDict) -> float:
    """Returns the first config's epoch over the second's. They take turns, on the same examples."""
    first, second = (
        sides.ours("epoch", c.to_dict(), *training_sample(c, 10_000)[:2]) for c in configs
    )
    return statistics.median([seconds(first) / seconds(second) for _ in range(16)][1:])


def depth() -> None:
    for name in ("trec", "sst5"):
        ratio = epoch_ratio(with_stand_ins(name), with_stand_ins(f"{name}:cnn"))
        print(f"{name}: the depth layer adds {ratio - 1:.0%} to an epoch")


def run() -> None:
    """Times all 30 epochs of the paper's protocol on TREC, once the data is prepared."""
    flags = ["--config=trec", "--config.train.epochs=30", "--config.train.patience=0", *STAND_INS]
    command("prepare", *flags)
    with tempfile.TemporaryDirectory() as folder:
        compiled = {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"}
        compiled["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
        cold, *warm = (command(*flags, f"--workdir={folder}/{n}", **compiled) for n in range(4))
        print(f"A TREC run: {cold:.1f} s cold, and warm", ", ".join(f"{s:.1f}" for s in warm))
        model = dj.load(f"{folder}/0", parser="given")
        trees = dj.parse(["What is the capital of the largest country in South America?"], SPACY)
        print(f"One parsed sentence: {1000 * seconds(lambda: model.predict(trees), 1000):.2f} ms")
    print(f"--help: {command('--help'):.2f} s")


def main() -> None:
    figures = {f.__name__: f for f in (depth, run)}
    if unknown := set(sys.argv[1:]) - set(figures):
        sys.exit(f"no figure {min(unknown)}; choose from {', '.join(figures)}")
    for name in sys.argv[1:] or figures:
        figures[name]()


if __name__ == "__main__":
    main()
