"""Times every command as users call it, for the table in docs/speed.md.

    python tools/benchmarks/measure_commands.py [ROW ...] [--cells=empty,warm] [--against=CHECKOUT]

A ROW may be a pattern, such as 'pair_*'. Each result is written as it comes, and a row that has
the cells is timed again only with --again. The sets come from DEPCNN_DATA_DIR, and the whole table
is sized for twelve minutes on two cores. Run nothing else meanwhile.

A row's cells are timed in this order, once each, and share a cache that starts empty:

    empty         the small input, from the shell
    warm          the same again
    python        the same from Python, in a new process that has imported the functions
    large         the large input, from the shell
    large_python  the same from Python
"""

import argparse
import fnmatch
import os
import platform
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from public_samples import write_sample

import depcnn_jax as dj
from depcnn_jax.experiments.jobs import provenance
from depcnn_jax.support.storage import read_json, write_json

ROOT = Path(__file__).parents[2]
CELLS = ("empty", "warm", "python", "large", "large_python")
SMALL = 300

_NOT_PASSED = 3  # The gate's verdict, which is no failure here.
_SAMPLE = re.compile(r"\w+(?:-\d+)?\.csv")
_MODEL = re.compile(r"model_(small|large)")
_TIMED_CALL = """
import csv, time
import depcnn_jax as dj

def column(path, name):
    with open(path, encoding="utf-8", newline="") as file:
        return [row[name] for row in csv.DictReader(file)]

def config(name, **data):
    loaded = dj.load_config(name)
    loaded.data.update(data)
    return loaded

{names}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


class Row(NamedTuple):
    """A command and its call in Python, which read `{input}` and write `out`.

    Attributes:
        inputs: The small and the large input, as `write_sample` names them. Others in the command
            are named so too, and may have the input's number of `{rows}`.
        left_out: The cells that would take too long.
    """

    data: str
    inputs: tuple[str, str]
    command: str
    call: str
    left_out: Sequence[str] = ()


def _sizes(name: str, large: int) -> tuple[str, str]:
    return f"{name}-{SMALL}.csv", f"{name}-{large}.csv"


def _training(config: str, data: str, inputs: tuple[str, str], **files: str) -> Row:
    files = {"train": "{input}"} | files
    flags = " ".join(f"--config.data.{key}={name}" for key, name in files.items())
    keywords = ", ".join(f"{key}={name!r}" for key, name in files.items())
    call = f"dj.train_and_evaluate(config({config!r}, {keywords}), 'out')"
    return Row(data, inputs, f"--config={config} {flags} --workdir=out", call, ["large_python"])


# The commands that need a model use those of the row `classify`, as `model_small` or `model_large`.
ROWS = {
    "banking77": _training(
        "classify",
        "BANKING77",
        ("banking77_10-770.csv", "banking77-10003.csv"),
        test="banking77_test.csv",
    ),
    "classify": _training("classify", "MR", _sizes("mr", 4000)),
    "multilabel": _training("multilabel", "NLU++", _sizes("nlupp", 1862)),
    "regress": _training("regress", "SST-5", _sizes("sst5", 3000)),
    "duplicates": _training("duplicates", "Quora", _sizes("quora_pairs", 3000)),
    "rank": _training("rank", "TREC-QA", _sizes("trecqa", 3000)),
    "pair_classify": _training("pair_classify", "SICK", _sizes("sick_entailment", 3000)),
    "pair_regress": _training("pair_regress", "SICK", _sizes("sick_relatedness", 3000)),
    "classify_spans": _training("classify_spans", "MAMS", _sizes("mams", 3000)),
    "transformer": _training("classify:transformer", "TREC", _sizes("trec", 1000))._replace(
        left_out=["python", "large_python"]
    ),
    "unlabelled": _training(
        "classify", "TREC", _sizes("trec", SMALL), unlabelled="trec_pool-1000.csv"
    )._replace(left_out=["python", "large", "large_python"]),
    "predict": Row(
        "Quora",
        _sizes("quora_questions", 50_000),
        "predict --model=model_large --input={input} --output=out.jsonl",
        "dj.load('model_large').predict(column('{input}', 'text'))",
    ),
    "explain": Row(
        "Quora",
        _sizes("quora_questions", 1000),
        "explain --model=model_large --input={input} --output=out.html",
        "dj.load('model_large').explain(column('{input}', 'text')).to_html()",
    ),
    "answer": Row(
        "Quora",
        _sizes("quora_asked", 10_000),
        "answer --faq=quora_solved-{rows}.csv --input={input} --output=out.jsonl",
        "dj.Faq(None, *(column('quora_solved-{rows}.csv', c) for c in ('question', 'answer')))"
        ".answer(column('{input}', 'text'))",
    ),
    "dedupe": Row(
        "Quora",
        _sizes("quora_questions", 20_000),
        "dedupe --input={input} --output=out.jsonl",
        "dj.dedupe(None, column('{input}', 'text'))",
    ),
    "audit": Row(
        "MR",
        _sizes("mr", 4000),
        "audit --config=classify --config.data.train={input} --output=out.jsonl",
        "dj.audit(config('classify', train='{input}'))",
        left_out=["large_python"],
    ),
    "suggest": Row(
        "Quora",
        _sizes("quora_questions", 50_000),
        "suggest --model=model_large --input={input} --count=20 --output=out.jsonl",
        "dj.suggest('model_large', '{input}', 20)",
    ),
    "calibrate": Row(
        "MR",
        _sizes("mr_held_out", 6000),
        "calibrate --model=model_large --input={input} --max_error=0.4 --output=out",
        "dj.calibrate('model_large', '{input}', 0.4, 'out')",
    ),
    "gate": Row(
        "MR",
        _sizes("mr_held_out", 6000),
        "evaluate --model=model_large --against=model_small --input={input}",
        "dj.evaluate('model_large', '{input}', against='model_small')",
    ),
    "export": Row(
        "Quora",
        _sizes("quora_questions", 5000),
        "export --model=model_large --input={input} --output=out",
        "dj.export('model_large', 'out', input='{input}')",
        left_out=["large_python"],
    ),
}


class Checkout:
    """A copy of the package, with a folder for its inputs, models and cache."""

    def __init__(self, path: Path, folder: Path, most: int) -> None:
        self._folder, self._cache, self._most = folder, folder / "cache", most
        self.source = provenance.source_hash(path / "depcnn_jax")
        paths = filter(None, [str(path.absolute()), os.environ.get("PYTHONPATH")])
        self._environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(paths),
            "DEPCNN_CACHE_DIR": str(self._cache.absolute()),
            "HF_HUB_OFFLINE": "1",
        }
        self._environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        folder.mkdir(parents=True, exist_ok=True)
        for model in folder.glob("model_*"):  # Other code may have trained it.
            shutil.rmtree(model)
        self._python("-m", "compileall", "-q", str(path.absolute() / "depcnn_jax"))  # As pip does.

    def start(self, row: Row) -> None:
        """Trains any missing model that the row needs, and empties the cache."""
        for size in _MODEL.findall(row.command):
            if not (self._folder / f"model_{size}").exists():
                self.measure(ROWS["classify"], "large" if size == "large" else "empty")
        shutil.rmtree(self._cache, ignore_errors=True)

    def measure(self, row: Row, cell: str) -> dict[str, Any]:
        name, _, count = row.inputs[cell.startswith("large")].removesuffix(".csv").partition("-")
        rows = min(int(count), self._most)
        template = row.call if cell.endswith("python") else row.command
        command = template.format(input=f"{name}-{rows}.csv", rows=rows)
        for sample in _SAMPLE.findall(command):
            write_sample(self._folder / sample)
        shutil.rmtree(output := self._folder / "out", ignore_errors=True)

        if cell.endswith("python"):
            names = ", ".join(["dj.load_config", *re.findall(r"dj\.\w+", command)])
            printed = self._python("-c", _TIMED_CALL.format(names=names, call=command))
            seconds = float(printed.split()[-1])
        else:
            start = time.perf_counter()
            self._python("-m", "depcnn_jax.main", *command.split())
            seconds, command = time.perf_counter() - start, f"depcnn {command}"

        if row is ROWS["classify"]:
            model = self._folder / ("model_large" if cell.startswith("large") else "model_small")
            shutil.rmtree(model, ignore_errors=True)
            output.rename(model)
        return {"seconds": round(seconds, 2), "rows": rows, "command": command}

    def _python(self, *arguments: str) -> str:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self._folder,
            env=self._environment,
            capture_output=True,
            text=True,
        )
        if done.returncode not in (0, _NOT_PASSED):
            raise ChildProcessError(done.stderr[-2000:])
        return done.stdout


def processor() -> str:
    """Names the processor, and counts the cores that this process may use."""
    if not (cpuinfo := Path("/proc/cpuinfo")).exists():
        return f"{os.cpu_count()} x {platform.processor()}"
    named = re.search(r"model name\s*: (.*)", cpuinfo.read_text("utf-8"))
    return f"{len(os.sched_getaffinity(0))} x {named[1] if named else platform.machine()}"


def time_row(name: str, cells: list[str], checkouts: dict[str, Checkout], output: Path) -> None:
    """The checkouts take turns at each cell, so that any drift in the machine's speed hits both."""
    row, results = ROWS[name], read_json(output) if output.exists() else {}
    if name in ("transformer", "unlabelled"):  # Any download comes before the timings.
        dj.load_transformer(dj.load_config("classify:transformer").vectors)
    for suffix, checkout in checkouts.items():
        checkout.start(row)
        results[name + suffix] = {
            "data": row.data,
            "processor": processor(),
            "provenance": provenance.current() | {"source": checkout.source},
            "cells": {},
        }
    for cell in cells:
        for suffix, checkout in checkouts.items():
            results[name + suffix]["cells"][cell] = result = checkout.measure(row, cell)
            write_json(output, results)
            print(f"{name}{suffix}, {cell}: {result['seconds']:.2f} s", flush=True)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=["*"], help=", ".join(ROWS))
    parser.add_argument("--cells", default=",".join(CELLS))
    parser.add_argument("--against", type=Path, help="its rows are stored as ROW@FOLDER_NAME")
    parser.add_argument("--again", action="store_true")
    parser.add_argument(
        "--most", type=int, default=sys.maxsize, help="cuts the inputs, for a trial"
    )
    parser.add_argument("--output", type=Path, default=ROOT / "results" / "commands.json")
    parser.add_argument("--folder", type=Path, default=Path("runs", "commands"))
    options = parser.parse_args(argv)
    asked = options.cells.split(",")
    unknown = [pattern for pattern in options.rows if not fnmatch.filter(ROWS, pattern)]
    if unknown := unknown + [cell for cell in asked if cell not in CELLS]:
        parser.error(f"{unknown[0]} is no row or cell")
    kept_apart = (
        getattr(options, name) != parser.get_default(name) for name in ("output", "folder")
    )
    if options.most < sys.maxsize and not all(kept_apart):
        parser.error("a trial's times and models would pass for real; give --output and --folder")
    if "empty" not in asked or ("large_python" in asked and "large" not in asked):
        parser.error("every cell needs the cache that empty leaves, and large_python that of large")

    paths = {"": ROOT} | ({f"@{options.against.name}": options.against} if options.against else {})
    checkouts = {
        suffix: Checkout(path, options.folder / f"checkout{suffix}", options.most)
        for suffix, path in paths.items()
    }
    stored = read_json(options.output) if options.output.exists() and not options.again else {}
    failed = []
    for name, row in ROWS.items():
        cells = [cell for cell in CELLS if cell in asked and cell not in row.left_out]
        timed = (stored.get(name + suffix, {}).get("cells", {}) for suffix in checkouts)
        if not any(fnmatch.fnmatch(name, pattern) for pattern in options.rows):
            continue
        if all(cell in each for each in timed for cell in cells):
            print(name, "is recorded; --again times it again", flush=True)
        else:
            try:
                time_row(name, cells, checkouts, options.output)
            except ChildProcessError as error:  # The other rows are still worth having.
                print(f"{name} failed:\n{error}", file=sys.stderr, flush=True)
                failed.append(name)
    if failed:
        sys.exit(f"These rows failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
