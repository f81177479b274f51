"""Times this package and the same models in PyTorch, in turns, and prints Markdown tables.

    python tools/benchmark.py [ROW ...] [--rounds=7] [--made_up]

Each side is a process of its own, on the same examples, and uses a GPU if it finds one. One that
compiles starts twice: cold, with an empty cache, and then warm. The warm one takes the timed turns.
With --made_up it needs no parser, vectors or data files, except in the transformer's rows.
"""

import argparse
import dataclasses
import multiprocessing
import os
import pickle
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import depcnn_jax

sys.path.append(str(Path(__file__).parent / "benchmarks"))
import sides


@dataclasses.dataclass(frozen=True)
class Row:
    """A config, changes to it, and what a round does: an `epoch`, or `predict` on its texts."""

    config: str
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)
    work: str = "epoch"
    examples: int = 10_000  # A larger set is sampled.


_LAZY = {"train.optimizer": "lazy_adam"}
_BANKING77 = {
    "data.train": str(Path(os.environ.get("DEPCNN_DATA_DIR", ""), "banking77", "train.csv")),
    "data.label_column": "category",
}
ROWS = {
    **{
        f"{name}{suffix}": Row(name, changes)
        for name in ("trec", "sst5")
        for suffix, changes in {
            "": {},
            "-non_static": {"model.embedding": "non_static"},
            "-non_static-lazy": {"model.embedding": "non_static", **_LAZY},
        }.items()
    },
    # Global pooling is the one that the PyTorch side has.
    "dtbcnn": Row("sst5:dtbcnn", {"model.pooling": "global"}),
    "ctbcnn": Row("sst5:ctbcnn"),
    "tree_lstm": Row("sst5:tree_lstm"),
    "best": Row("sst5:best"),
    "semeval": Row("semeval2010:best"),
    "quora": Row("quora"),
    "predict": Row("sst5", work="predict"),
    "transformer": Row("classify:transformer", _BANKING77, examples=1600),
    "transformer-bfloat16": Row(
        "classify:transformer", _BANKING77 | {"train.dtype": "bfloat16"}, examples=1600
    ),
    "transformer-sst5": Row("sst5:transformer", examples=1600),
    "transformer-predict": Row("classify:transformer", _BANKING77, "predict", 3000),
}


def write_task(row: Row, arguments: argparse.Namespace, folder: Path) -> list[str]:
    """Encodes the training part, and leaves it for each side in a form that it alone can read.

    Returns the ways to run PyTorch that are to be timed.
    """
    import made_up  # It imports JAX, and PyTorch's side imports this file.

    config = depcnn_jax.load_config(row.config)
    config.update_from_flattened_dict(row.changes)
    most = arguments.examples or row.examples
    if config.transformer.tune:
        preprocessor, sample, texts = sides.training_sample(config, most)
        (folder / "jax").write_bytes(pickle.dumps((config.to_dict(), preprocessor, sample, texts)))
        theirs = {"texts": texts, "labels": sample.targets}
        (folder / "torch").write_bytes(pickle.dumps((config.to_dict(), theirs)))
        return [sides.SORTED] if row.work == "predict" else [sides.EAGER, sides.SORTED]
    if arguments.made_up:
        shape = made_up.SHAPES[row.config.partition(":")[0]]
        shape = made_up.PHRASES if config.data.phrases else shape
        examples = min(shape.examples, most)
        preprocessor, sample = made_up.training_set(config, shape._replace(examples=examples))
    else:
        config.vectors = arguments.vectors
        config.parser = "given" if config.parser == "given" else arguments.parser
        preprocessor, sample, _ = sides.training_sample(config, most)
    data = sides.as_arrays(sample.dataset, sample.targets)
    (folder / "jax").write_bytes(pickle.dumps((config.to_dict(), preprocessor, sample)))
    (folder / "torch").write_bytes(pickle.dumps((config.to_dict(), data)))
    return (
        [sides.EAGER]
        + [sides.SORTED] * (row.work == "predict")
        + [sides.COMPILED] * arguments.compile
    )


class Side:
    """A process that has done one round, and does another when asked."""

    def __init__(self, name: str, work: str, folder: Path) -> None:
        start, context = time.perf_counter(), multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=sides.serve, args=(name, work, folder, theirs))
        self._process.start()
        theirs.close()
        self.first_round = self.ask("round")
        self.ready = time.perf_counter() - start

    def ask(self, question: str) -> Any:
        self._pipe.send(question)
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.close()
        self._process.join()


def measure(name: str, arguments: argparse.Namespace) -> tuple[str, list[str]]:
    """Returns a row's line of the summary, and its lines of the details."""
    row = ROWS[name]
    with tempfile.TemporaryDirectory() as folder:
        names = [sides.OURS, *write_task(row, arguments, Path(folder))]
        cold, warm = {}, {}
        for side in names:
            cold[side] = warm[side] = Side(side, row.work, Path(folder))
            if side in (sides.OURS, sides.COMPILED):
                cold[side].close()
                warm[side] = Side(side, row.work, Path(folder))
        seconds: dict[str, list[float]] = {side: [] for side in names}
        for _ in range(arguments.rounds):
            for side in names:
                time.sleep(0.2)  # Lets the last side's threads stop spinning.
                seconds[side].append(warm[side].ask("round"))
        peaks = {side: warm[side].ask("peak") for side in names}
        share = warm[sides.OURS].ask("matrix seconds") / statistics.median(seconds[sides.OURS])
        for process in warm.values():
            process.close()

    median = {side: statistics.median(times) for side, times in seconds.items()}

    def shown(side: str) -> str:
        return f"{median[side]:.2f} ({min(seconds[side]):.2f} to {max(seconds[side]):.2f})"

    def detail(side: str) -> str:
        starts = (cold[side], warm[side])
        compiling = ", ".join(f"{max(s.first_round - median[side], 0):.1f}" for s in starts)
        process = ", ".join(f"{s.ready:.1f}" for s in starts)
        return line(f"`{name}`", side, shown(side), compiling, process, f"{peaks[side]:.2f}")

    best = min(names[1:], key=median.__getitem__)
    ratio = f"**{median[best] / median[sides.OURS]:.1f}**"
    summary = line(
        f"`{name}`", shown(sides.OURS), shown(best), best, ratio, f"{share:.0%}" if share else ""
    )
    return summary, list(map(detail, names))


def line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    options.add_argument("--parser", default=sides.SPACY)
    options.add_argument("--vectors", default=sides.SPACY)
    options.add_argument("--made_up", action="store_true", help="time made-up texts")
    options.add_argument("--rounds", type=int, default=7)
    options.add_argument("--examples", type=int, help="the most to time (default: by the row)")
    options.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, default=True, help="try torch.compile"
    )
    arguments = options.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        options.error(f"no row {min(unknown)}; choose from {', '.join(ROWS)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The sides share a GPU.

    print(line("row", "this package, s", "PyTorch, s", "its best", "ratio", "FLOP utilization"))
    print("|---" * 6 + "|", flush=True)
    details = []
    for name in arguments.rows or [
        n for n in ROWS if not (arguments.made_up and "transformer" in n)
    ]:
        summary, lines = measure(name, arguments)
        print(summary, flush=True)
        details += lines
    heads = ["compiling, cold and warm", "process, cold and warm", "peak GB"]
    print("", line("row", "side", "s", *heads), "|---" * 6 + "|", *details, sep="\n")


if __name__ == "__main__":
    main()
