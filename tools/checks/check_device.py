"""Checks this machine's GPU or TPU, with no parser or network, and writes a file to send us.

    python tools/checks/check_device.py [--output=device.json] [--minutes=8] [--tiny]

The most important checks come first, and each result is written as it comes. The papers' models
must agree with the CPU. depCNN, d-TBCNN and a transformer are then timed beside PyTorch, if that is
installed, and then 32 vmapped seeds. Last come a resumed run and the other encoders. The texts are
made up, and the transformer has MiniLM's shape and random weights.
"""

import argparse
import fnmatch
import functools
import importlib.metadata
import importlib.util
import itertools
import os
import statistics
import sys
import tempfile
import time
import timeit
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

import depcnn_jax as dj
from depcnn_jax.experiments.fitting.fine_tuning import part_rates
from depcnn_jax.experiments.jobs.provenance import SOURCE, versions
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.settings import POOLED
from depcnn_jax.support.storage import read_json_lines, write_json
from depcnn_jax.training.loop import Call
from depcnn_jax.training.vmapped import VmappedPrograms

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import made_up
import sides

TOLERANCE = 2e-3  # Of a difference's norm, over that of the CPU's array.
HAS_PYTORCH = importlib.util.find_spec("torch") is not None
Outcome = dict[str, Any]


def values_and_gradients(encoder: str) -> Outcome:
    """The device takes the fixed loops that training gives it, and the CPU its own."""
    preprocessor, data = made_up.training_set(
        made_up.config_for(encoder), made_up.TREC._replace(examples=20)
    )
    network, params = jax.device_get(made_up.start(preprocessor, data))
    packed = data.dataset.pack(np.arange(20))
    vectors = packed.distinct_vectors(data.dataset.vectors)

    @jax.jit
    @jax.value_and_grad
    def loss(params: Any, vectors: Any, packed: Any, targets: Any) -> jax.Array:
        return data.task.loss(network.apply({"params": params}, vectors, packed), targets).sum()

    def on(device: Any, packed: Any) -> list[np.ndarray]:
        with jax.default_matmul_precision("highest"):
            arrays = loss(*jax.device_put((params, vectors, packed, data.targets), device))
        return jax.tree.leaves(jax.device_get(arrays))

    ours = on(jax.devices()[0], packed.with_bounds(data.dataset.usual_bounds()))
    pairs = zip(ours, on(jax.devices("cpu")[0], packed), strict=True)
    value, *gradients = (
        float(np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-12)) for a, b in pairs
    )
    passed = all(error < TOLERANCE for error in (value, *gradients))
    return {"passed": passed, "value": value, "gradient": max(gradients)}


def resume() -> Outcome:
    config = dj.load_config("quickstart")
    config.review.update(baseline=False, errors=0)
    with tempfile.TemporaryDirectory() as folder:
        for name, epochs in [("whole", 4), ("resumed", 2), ("resumed", 4)]:
            config.train.epochs = epochs
            dj.train_and_evaluate(config, Path(folder, name))
        whole, resumed = (
            np.array(
                [line["loss"] for line in read_json_lines(Path(folder, name, "history.jsonl"))]
            )
            for name in ("whole", "resumed")
        )
    difference = float(np.abs(resumed / whole - 1).max())
    return {"passed": difference < TOLERANCE, "difference": difference}


def timed(run_epoch: Callable[[int], Any], repeat: int = 5) -> Outcome:
    """Returns the seconds of the first epoch, which compiles, and the median of the later ones."""
    epochs = itertools.count()
    first, *later = timeit.repeat(lambda: run_epoch(next(epochs)), number=1, repeat=repeat + 1)
    return {"first_epoch": first, "epoch": statistics.median(later), "slowest": max(later)}


def beside_pytorch(ours: dict[str, Outcome], config: ConfigDict, data: dict) -> Outcome:
    """Compares the fastest settings of each side. PyTorch's are found as in the benchmark."""
    if not HAS_PYTORCH:
        return {"ours": ours}
    tuning, probes = sides.probe("epoch", config.to_dict(), data, may_compile=False)
    run = sides.theirs("epoch", config.to_dict(), data, tuning)
    theirs, best = timed(lambda _: run(), 3), min(ours, key=lambda name: ours[name]["epoch"])
    return {
        "ours": ours,
        "pytorch": {str(tuning): theirs},
        "probes": probes,
        "fastest": [best, str(tuning)],
        "ratio": theirs["epoch"] / ours[best]["epoch"],
    }


def papers_config(encoder: str) -> ConfigDict:
    config = made_up.config_for(encoder)
    config.model.pooling = "global"  # The one that the PyTorch side has.
    return config


def speed(encoder: str, examples: int) -> Outcome:
    config = papers_config(encoder)
    preprocessor, data = made_up.training_set(config, made_up.TREC._replace(examples=examples))
    ours = {"float32": timed(made_up.trainer(config, preprocessor, data).run_epoch)}
    return beside_pytorch(ours, config, sides.as_arrays(data.dataset, data.targets))


def transformer_speed(examples: int, layers: int, dtypes: Sequence[str]) -> Outcome:
    if not (HAS_PYTORCH and importlib.util.find_spec("transformers")):
        return {"skipped": "it needs the extra `hf`"}
    ours = {}
    with tempfile.TemporaryDirectory() as folder:
        config = made_up.transformer_config(Path(folder), examples, layers)
        preprocessor, data, texts = sides.training_sample(config, examples)
        for dtype in dtypes:
            config.train.dtype = dtype
            rates = part_rates(preprocessor)
            trainer = made_up.trainer(config, preprocessor, data, part_rates=rates)
            ours[dtype] = timed(trainer.run_epoch, 3)
        return beside_pytorch(ours, config, {"texts": texts, "labels": data.targets})


def vmapped_speed(encoder: str, examples: int, seeds: int) -> Outcome:
    config = papers_config(encoder)
    preprocessor, data = made_up.training_set(config, made_up.TREC._replace(examples=examples))
    trainers = [made_up.trainer(config, preprocessor, data, n, vmapped=True) for n in range(seeds)]
    programs = VmappedPrograms()

    def together(epoch: int) -> None:
        for stacks in zip(*(trainer.stacks(epoch) for trainer in trainers), strict=True):
            programs.start([Call(t, *stack) for t, stack in zip(trainers, stacks, strict=True)])
        for trainer in trainers:
            list(trainer.finished_losses())

    return {"seeds": seeds} | timed(together)


def planned_checks(is_tiny: bool) -> dict[str, Callable[[], Outcome]]:
    """Returns the checks by name, the most important first."""
    examples, layers, seeds = (30, 1, 2) if is_tiny else (made_up.TREC.examples, 6, 32)
    dtypes = ["float32"] if is_tiny else ["float32", "bfloat16"]
    papers = ["depcnn"] if is_tiny else ["depcnn", "dtbcnn"]
    others = [] if is_tiny else [name for name in ENCODERS if name not in (*papers, POOLED)]
    checks: list[Any] = [
        *[(f"agreement {name}", values_and_gradients, name) for name in papers],
        *[(f"speed {name}", speed, name, examples) for name in papers],
        ("speed transformer", transformer_speed, examples, layers, dtypes),
        *[(f"vmapped {name}", vmapped_speed, name, examples, seeds) for name in papers],
        ("resume", resume),
        *[(f"agreement {name}", values_and_gradients, name) for name in others],
    ]
    return {name: functools.partial(*call) for name, *call in checks}


def main(argv: Sequence[str] | None = None) -> int:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--output", type=Path, default=Path("device.json"))
    options.add_argument("--minutes", type=float, default=8, help="no check starts in the last one")
    options.add_argument("--tiny", action="store_true", help="only shows that the checks run")
    options.add_argument("--only", default="*", help="a pattern of the checks' names")
    given, start = options.parse_args(argv), time.monotonic()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card.

    devices, results = [device.device_kind for device in jax.devices()], dict[str, Outcome]()
    libraries = versions() | {"torch": importlib.metadata.version("torch") if HAS_PYTORCH else None}
    about = {"format": 2, "devices": devices, "source": SOURCE, "versions": libraries}
    checks = planned_checks(given.tiny)
    for name in fnmatch.filter(checks, given.only):
        try:
            has_time = time.monotonic() - start < 60 * (given.minutes - 1)
            results[name] = checks[name]() if has_time else {"skipped": "the time was up"}
        except Exception:  # The file is of most use when something fails.
            results[name] = {"passed": False, "error": traceback.format_exc()}
        print(name, results[name], flush=True)
        write_json(given.output, about | {"seconds": time.monotonic() - start, "checks": results})
    failed = sum(not outcome.get("passed", True) for outcome in results.values())
    skipped = sum("skipped" in outcome for outcome in results.values())
    print(f"On {devices[0]}, {failed} checks failed and {skipped} were skipped: {given.output}")
    return int(failed > 0)


if __name__ == "__main__":
    if HAS_PYTORCH:
        from torch_tuning import tune_process

        tune_process()
    sys.exit(main())
