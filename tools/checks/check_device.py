"""Checks this machine's GPU or TPU, with no parser or network, and writes a file to send us.

    python tools/checks/check_device.py [--output=device.json] [--seeds=32] [--encoders=A,B]

It holds each encoder's values and gradients to the CPU's, resumes a run, and times depCNN and
d-TBCNN for one seed and for many, beside PyTorch if that is installed. The texts are made up.
"""

import argparse
import importlib.util
import itertools
import os
import statistics
import sys
import tempfile
import timeit
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import depcnn_jax as dj
from depcnn_jax.experiments.jobs.provenance import SOURCE, versions
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support.storage import read_json_lines, write_json
from depcnn_jax.training.loop import Call
from depcnn_jax.training.vmapped import VmappedPrograms
from depcnn_jax.trees.batch import with_bounds

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))
import made_up

TOLERANCE = 2e-3  # Of a difference's norm, over that of the CPU's array.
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

    ours = on(jax.devices()[0], packed.replace(batches=(with_bounds(packed.batches[0]),)))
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


def epoch_seconds(run: Callable[[int], Any], repeat: int = 3) -> float:
    epochs = itertools.count()
    run(next(epochs))  # Compiles.
    return statistics.median(timeit.repeat(lambda: run(next(epochs)), number=1, repeat=repeat))


def speed(encoder: str, seeds: int) -> Outcome:
    """Times epochs. PyTorch takes its seeds one after another, so one is timed."""
    config = made_up.config_for(encoder)
    config.model.pooling = "global"  # The one that the PyTorch side has.
    preprocessor, data = made_up.training_set(config)
    trainers = [made_up.trainer(config, preprocessor, data, n, vmapped=True) for n in range(seeds)]
    programs = VmappedPrograms()

    def together(epoch: int) -> None:
        for stacks in zip(*(trainer.stacks(epoch) for trainer in trainers), strict=True):
            programs.start([Call(t, *stack) for t, stack in zip(trainers, stacks, strict=True)])
        for trainer in trainers:
            list(trainer.finished_losses())

    alone = epoch_seconds(made_up.trainer(config, preprocessor, data).run_epoch)
    many = epoch_seconds(together, 1 if jax.default_backend() == "cpu" else 3)
    seconds: Outcome = {"one": alone, "seeds": seeds, "together": many, "in_time_of": many / alone}
    if importlib.util.find_spec("torch"):
        import torch
        from torch_peer import Peer

        torch.set_flush_denormal(True)
        arrays = {**vars(data.dataset.corpora[0]), "features": data.dataset.features}
        peer = Peer(config.to_dict(), arrays | {"labels": data.targets})
        theirs = epoch_seconds(peer.run_epoch)
        seconds |= {"pytorch_device": str(peer.device), "pytorch_one": theirs}
        seconds |= {"ratio_for_one": theirs / alone, "ratio_together": seeds * theirs / many}
    return seconds


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--output", type=Path, default=Path("device.json"))
    options.add_argument("--seeds", type=int, default=32, help="0 times nothing")
    options.add_argument("--encoders", default=",".join(ENCODERS))
    given = options.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the card.

    checks: list[tuple] = [(values_and_gradients, name) for name in given.encoders.split(",")]
    checks += [(resume,), *[(speed, n, given.seeds) for n in ("depcnn", "dtbcnn") if given.seeds]]
    devices, results = [device.device_kind for device in jax.devices()], dict[str, Outcome]()
    for check, *arguments in checks:
        name = " ".join([check.__name__, *arguments[:1]])
        try:
            results[name] = check(*arguments)
        except Exception:  # The file is of most use when something fails.
            results[name] = {"passed": False, "error": traceback.format_exc()}
        print(name, results[name], flush=True)
        about = {"format": 1, "devices": devices, "source": SOURCE, "versions": versions()}
        write_json(given.output, about | {"checks": results})
    failed = [name for name, outcome in results.items() if not outcome.get("passed", True)]
    print(f"On {devices[0]}, {len(failed)} checks failed. The results are in {given.output}.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
