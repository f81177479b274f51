"""Times this package and the same models in PyTorch, in turns, and writes each row as it comes.

    python tools/benchmark.py [ROW ...] [--rounds=7] [--made_up] [--against=COMMIT]

A short probe finds PyTorch's fastest settings for a row. Each side is then a process of its own, on
the same examples, and uses a GPU if it finds one. This package's starts twice: cold, with an empty
cache, and then warm. The warm one takes the timed turns. The output file keeps its other rows.
With --made_up it needs no parser, vectors or data files, except in the transformer's rows.
"""

import argparse
import dataclasses
import importlib.metadata
import multiprocessing
import os
import pickle
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import depcnn_jax

sys.path.append(str(Path(__file__).parent / "benchmarks"))
import sides

ROOT = Path(__file__).parents[1]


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
    "transformer-sst5": Row("sst5:transformer", examples=1600),
    "transformer-predict": Row("classify:transformer", _BANKING77, "predict", 3000),
}


def write_task(row: Row, arguments: argparse.Namespace, folder: Path) -> tuple[dict, dict]:
    """Encodes the training part for this package's side. Returns PyTorch's config and data."""
    import made_up  # It imports JAX, and PyTorch's side imports this file.

    config = depcnn_jax.load_config(row.config)
    config.update_from_flattened_dict(row.changes)
    most = arguments.examples or row.examples
    if config.transformer.tune:
        preprocessor, sample, texts = sides.training_sample(config, most)
        (folder / "jax").write_bytes(pickle.dumps((config.to_dict(), preprocessor, sample, texts)))
        return config.to_dict(), {"texts": texts, "labels": sample.targets}
    if arguments.made_up:
        shape = made_up.SHAPES[row.config.partition(":")[0]]
        shape = made_up.PHRASES if config.data.phrases else shape
        examples = min(shape.examples, most)
        preprocessor, sample = made_up.training_set(config, shape._replace(examples=examples))
    else:
        config.vectors = arguments.vectors
        config.parser = "given" if config.parser == "given" else arguments.parser
        preprocessor, sample, _ = sides.training_sample(config, most)
    (folder / "jax").write_bytes(pickle.dumps((config.to_dict(), preprocessor, sample)))
    return config.to_dict(), sides.as_arrays(sample.dataset, sample.targets)


class Side:
    """A process that has done one round, and does another when asked."""

    def __init__(self, name: str, row: str, arguments: argparse.Namespace, folder: Path) -> None:
        """`name` is `sides.OURS`, `sides.PYTORCH` or a commit."""
        start, context = time.perf_counter(), multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._wait: Any
        if name in (sides.OURS, sides.PYTORCH):
            work = ROWS[row].work
            process = context.Process(target=sides.serve, args=(name, work, folder, theirs))
            process.start()
            self._wait = process.join
        else:
            copy, number = copy_of(name, folder), theirs.fileno()
            script = ROOT.absolute() / "tools" / "benchmarks" / "other_commit.py"
            command = [sys.executable, str(script), str(number)]
            self._wait = subprocess.Popen(command, cwd=copy, pass_fds=[number]).wait
            self._pipe.send((row, arguments))
        theirs.close()
        self.ask("round")
        self.start = time.perf_counter() - start

    def ask(self, question: str) -> Any:
        self._pipe.send(question)
        return self._pipe.recv()

    def close(self) -> None:
        self._pipe.close()
        self._wait()


def copy_of(commit: str, folder: Path) -> Path:
    (copy := folder / "commit").mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=copy, check=True)
    return copy


def measure(row: str, arguments: argparse.Namespace) -> dict[str, Any]:
    """Returns a row's figures. Each ratio is of another side's median seconds to ours."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        config, data = write_task(ROWS[row], arguments, folder)
        tuning, probes = sides.probe(ROWS[row].work, config, data, arguments.compile)
        (folder / "torch").write_bytes(pickle.dumps((config, data, tuning)))
        (cold := Side(sides.OURS, row, arguments, folder)).close()
        names = {"ours": sides.OURS, "pytorch": sides.PYTORCH, "against": arguments.against}
        warm = {key: Side(side, row, arguments, folder) for key, side in names.items() if side}
        rounds: dict[str, list[float]] = {key: [] for key in warm}
        for _ in range(arguments.rounds):
            for key, side in warm.items():
                time.sleep(0.2)  # Lets the last side's threads stop spinning.
                rounds[key].append(side.ask("round"))
        found: dict[str, Any] = {
            key: {"seconds": statistics.median(times), "rounds": times}
            for key, times in rounds.items()
        }
        ours = found["ours"]
        ours["flop_utilization"] = warm["ours"].ask("matrix seconds") / ours["seconds"]
        for key, side in warm.items():
            found[key] |= (
                {"ratio": found[key]["seconds"] / ours["seconds"]} if key != "ours" else {}
            )
            found[key]["peak_gb"] = side.ask("peak")
            side.close()
    ours |= {"cold_start": cold.start, "warm_start": warm["ours"].start}
    found["pytorch"] |= {"start": warm["pytorch"].start, "settings": str(tuning), "probes": probes}
    if arguments.against:
        found["against"]["commit"] = arguments.against
    return found


def circumstances() -> dict[str, Any]:
    from measure_commands import processor

    from depcnn_jax.experiments.jobs import provenance

    theirs = {name: importlib.metadata.version(name) for name in ("torch", "transformers")}
    return {
        "command": shlex.join(["python", "tools/benchmark.py", *sys.argv[1:]]),
        "processor": processor(),
        "versions": provenance.versions() | theirs,
        "provenance": provenance.current(),
    }


def summary(row: str, found: dict[str, Any]) -> str:
    def shown(side: dict[str, Any]) -> str:
        return f"{side['seconds']:.2f} s ({min(side['rounds']):.2f} to {max(side['rounds']):.2f})"

    lines = [f"{row}: {shown(found['ours'])}"]
    for side in filter(None, map(found.get, ["pytorch", "against"])):
        name = side.get("commit") or f"PyTorch ({side['settings']})"
        lines.append(f"  {name}: {shown(side)}, or {side['ratio']:.1f} times as long")
    return "\n".join(lines)


def main() -> None:
    from torch_tuning import tune_process

    from depcnn_jax.support.storage import read_json, write_json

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
    options.add_argument("--against", metavar="COMMIT", help="time that commit as a third side")
    options.add_argument("--output", type=Path, default=ROOT / "results" / "benchmark.json")
    arguments = options.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        options.error(f"no row {min(unknown)}; choose from {', '.join(ROWS)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The sides share a GPU.
    tune_process()  # The probes run here.

    about, output = circumstances(), arguments.output
    rows = read_json(output)["rows"] if output.exists() else {}
    every = [row for row in ROWS if not (arguments.made_up and "transformer" in row)]
    for row in arguments.rows or every:
        rows[row] = measure(row, arguments) | about
        write_json(output, {"rows": rows})
        print(summary(row, rows[row]), flush=True)


if __name__ == "__main__":
    main()
