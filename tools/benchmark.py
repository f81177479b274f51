"""Times warm depCNN epochs here and in PyTorch, in turns, on the CPU. Batching is included.

python tools/benchmark.py sst5 trec
"""

import argparse
import statistics
import time

import jax
import torch
from torch_peer import TorchDepCNN, TorchTrainer

import depcnn_jax
from depcnn_jax.models.network import build_network, init_params
from depcnn_jax.training.inputs import Inputs
from depcnn_jax.training.step import Settings
from depcnn_jax.training.trainer import Trainer


def trainers(name: str, parser: str, vectors: str) -> dict[str, Trainer | TorchTrainer]:
    config = depcnn_jax.load_config(name)
    config.parser, config.vectors = parser, vectors
    model, settings, inputs = config.model, Settings(**config.train), Inputs(config)
    encoding, (train, _, _) = inputs.encode(inputs.splits(0))
    [corpus] = train.dataset.corpora
    labels, classes = train.label_ids(inputs.classes), len(inputs.classes)

    network = build_network(encoding, classes)
    params = init_params(network, encoding, jax.random.key(0))
    torch.manual_seed(0)
    peer = TorchDepCNN(
        corpus.vectors, classes, model.windows, model.filters, model.max_length, model.dropout
    )
    return {
        "depcnn_jax": Trainer(network, params, {}, train.dataset, labels, settings, seed=0),
        "PyTorch": TorchTrainer(
            peer, corpus, labels, settings.batch_size, settings.learning_rate, settings.l2
        ),
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("configs", nargs="+", choices=["sst5", "sst2", "trec", "mr", "cr", "mpqa"])
    options.add_argument("--parser", default="spacy:en_core_web_lg")
    options.add_argument("--vectors", default="spacy:en_core_web_lg")
    options.add_argument("--epochs", type=int, default=7, help="timed, after one to warm up")
    arguments = options.parse_args()
    jax.config.update("jax_platforms", "cpu")

    for name in arguments.configs:
        sides = trainers(name, arguments.parser, arguments.vectors)
        seconds: dict[str, list[float]] = {side: [] for side in sides}
        losses = {}
        for epoch in range(arguments.epochs + 1):
            for side, trainer in sides.items():
                time.sleep(0.5)  # Lets the other side's threads stop spinning.
                start = time.perf_counter()
                losses[side] = trainer.run_epoch(epoch)
                seconds[side].append(time.perf_counter() - start)
        medians = {side: statistics.median(times[1:]) for side, times in seconds.items()}
        for side, (_, *warm) in seconds.items():
            print(
                f"{name} {side}: {medians[side]:.3f} s an epoch "
                f"({min(warm):.3f} to {max(warm):.3f}), last loss {losses[side]:.3f}"
            )
        print(f"{name}: {medians['PyTorch'] / medians['depcnn_jax']:.1f} times as fast")


if __name__ == "__main__":
    main()
