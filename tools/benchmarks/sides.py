"""What each process of benchmark.py runs. Each imports only its own framework."""

import contextlib
import functools
import itertools
import os
import pickle
import re
import sys
import timeit
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

SPACY = "spacy:en_core_web_lg"
OURS, PYTORCH = "this package", "PyTorch"


def training_sample(config: Any, most: int) -> tuple[Any, Any, list[str]]:
    """Returns the preprocessor of a config's whole training part, a sample, and its strings."""
    from depcnn_jax.experiments.config.checks import run_settings
    from depcnn_jax.experiments.fitting.inputs import Inputs
    from depcnn_jax.inputs.text.passages import passage
    from depcnn_jax.training.objective import TrainingSet

    inputs = Inputs(run_settings(config))
    train, _, _ = inputs.encode(inputs.splits())
    preprocessor, task = train.texts.preprocessor, inputs.fit_task(train.examples)
    picks = np.sort(np.random.default_rng(0).permutation(len(train.texts))[:most])
    dataset = preprocessor.encode([train.texts.trees[pick] for pick in picks])
    texts = [passage(train.texts.trees[pick][0]).text for pick in picks]
    return preprocessor, TrainingSet(dataset, task.targets(train.examples)[picks], task), texts


def as_arrays(dataset: Any, labels: np.ndarray) -> dict[str, Any]:
    """Returns a dataset as PyTorch's side reads it."""
    [corpus] = dataset.corpora
    of_examples = {"features": dataset.features, "labels": labels}
    return {**vars(corpus), "node_features": corpus.features, **of_examples}


def serve(name: str, work: str, folder: Path, pipe: Connection) -> None:
    """Answers questions until the pipe closes."""
    os.environ |= {
        "JAX_COMPILATION_CACHE_DIR": str(folder / "xla"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
    }
    task = pickle.loads((folder / ("jax" if name == OURS else "torch")).read_bytes())
    run = ours(work, *task) if name == OURS else tuned(work, *task)
    answers = {
        "round": lambda: timeit.timeit(run, "gc.enable()", number=1),
        "peak": peak_gigabytes,
        "matrix seconds": lambda: operations(work, *task[:3]) / matrix_throughput(),
    }
    with contextlib.suppress(EOFError):
        while True:
            pipe.send(answers[pipe.recv()]())


def ours(
    work: str, config: dict, preprocessor: Any, data: Any, texts: Sequence[str] = ()
) -> Callable:
    import jax

    from depcnn_jax.experiments.fitting.fine_tuning import part_rates
    from depcnn_jax.experiments.fitting.precision import with_chosen_dtype
    from depcnn_jax.inference.building import build_network, init_params
    from depcnn_jax.inference.model import Model
    from depcnn_jax.inference.networks import Networks, feature_batches
    from depcnn_jax.inputs.parsers import parser_for
    from depcnn_jax.training.settings import TrainSettings
    from depcnn_jax.training.trainer import Trainer
    from depcnn_jax.transformer.network import TRANSFORMER

    network = build_network(preprocessor, data.task.head(preprocessor.settings))
    pretrained = preprocessor.pretrained
    given = pretrained and {TRANSFORMER: pretrained.read_weights()[0]}
    params = init_params(network, preprocessor, jax.random.key(0), given)
    if work == "predict":
        networks = Networks.of(data.task, preprocessor, [params])
        if pretrained:  # From strings to results, as the other side starts from strings.
            parser = parser_for("chain", "dependency", preprocessor.settings)
            return functools.partial(
                Model(data.task, parser, preprocessor, [networks]).predict, texts
            )
        return lambda: np.concatenate([*networks.start(feature_batches(data.dataset))])
    settings = with_chosen_dtype(TrainSettings(**config["train"]), network.is_large)
    trainer = Trainer(network, params, data, settings, seed=0, part_rates=part_rates(preprocessor))
    epochs = itertools.count()
    return lambda: trainer.run_epoch(next(epochs))


def theirs(work: str, config: dict, data: dict, tuning: Any) -> Any:
    """Returns PyTorch's `Round` under a `Tuning`."""
    if config["transformer"]["tune"]:
        from torch_transformer import TransformerPeer

        return TransformerPeer(config, data, tuning).round(work)
    from torch_peer import Peer

    return Peer(config, data, tuning).round(work)


def probe(work: str, config: dict, data: dict, may_compile: bool) -> tuple[Any, dict[str, float]]:
    """Returns PyTorch's fastest `Tuning`, and the estimated seconds of each that was tried."""
    from torch_encoders import DEPCNN_FORMS
    from torch_tuning import fastest, options

    forms = [*DEPCNN_FORMS] if config["model"]["encoder"] == "depcnn" else []
    if config["transformer"]["tune"]:
        from torch_transformer import ATTENTIONS

        forms = [*ATTENTIONS]
    return fastest(functools.partial(theirs, work, config, data), options(forms, may_compile))


def tuned(work: str, config: dict, data: dict, tuning: Any) -> Callable:
    from torch_tuning import tune_process

    tune_process()
    return theirs(work, config, data, tuning)


def peak_gigabytes() -> float:
    # Linux only. Unlike `getrusage`, this leaves out the parent's memory.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def operations(work: str, config: dict, preprocessor: Any, data: Any) -> float:
    """Counts the operations that the encoder's products need in a round, without any padding."""
    from operations import in_a_round

    dataset = data.dataset
    if pretrained := preprocessor.pretrained:  # Attention's own products are left out.
        per_piece = 2 * pretrained.architecture.layer_weights
        return per_piece * dataset.lengths.sum() * (1 if work == "predict" else 3)
    return in_a_round(work, config, dataset)


def matrix_throughput() -> float:
    """Returns the operations a second of a large float32 product, at its best."""
    import jax

    matrix, product = jax.numpy.ones((2048, 2048)), jax.jit(jax.numpy.matmul)
    times = timeit.repeat(lambda: product(matrix, matrix).block_until_ready(), number=1, repeat=12)
    rate = 2 * len(matrix) ** 3 / min(times)
    print(f"{jax.devices()[0].device_kind}: {rate / 1e9:.0f} GFLOPS", file=sys.stderr)
    return rate
