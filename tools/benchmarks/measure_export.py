"""Measures an export beside `Model.predict`, fastText and model2vec, each in a venv of its own.

    python tools/benchmarks/measure_export.py WORK --data=FOLDER --model=RUN [--alone]
        [--earlier=CHECKOUT --earlier_model=RUN] [--rounds=3] [--output=FILE] [--lines=1000000]

FOLDER has BANKING77's train.csv and test.csv, and the runs were trained on the first. WORK lies
outside the checkout, and keeps the venvs and the other libraries' models for the next time.
`--alone` measures only exports, with and without `--int8`. `--earlier` adds another commit.
`--lines` streams so many lines through the export instead.

A model remembers the words that it has met. So each round is a new process, which warms up on
training texts and is timed on texts that it has not seen. Only the figure `again` repeats those.
The medians go to results/export.json, or to `--output`, which `--alone` and `--earlier` need.
"""

import argparse
import csv
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from depcnn_jax.experiments.jobs import provenance
from depcnn_jax.support.storage import write_json

ROOT = Path(__file__).parents[2]
TRAIN_OTHERS = Path(__file__).with_name("train_others.py")

_LABELS = "\npredict = lambda texts: [r['prediction'] for r in model.predict(texts)]"
_FASTTEXT = r"""
import fasttext, re
model = fasttext.load_model("fasttext.bin")
def predict(texts):
    lines = [" ".join(re.findall(r"\w+|\S", text.lower())) for text in texts]
    return [label.removeprefix("__label__") for [label] in model.predict(lines)[0]]
"""
_MODEL2VEC = """
from model2vec.inference import StaticModelPipeline
predict = StaticModelPipeline.from_pretrained("model2vec").predict
"""
_FIRST = "\npredict(['Why was my card declined?'])"
_WARM = """
import json, statistics, sys, time
warm_up, singles, texts, labels = json.load(sys.stdin)
for count in (1, 2, 8, 100, len(warm_up)):  # Each size of batch is opened or compiled on first use.
    predict(warm_up[:count])
start, cpu = time.perf_counter(), time.process_time()
guesses = predict(texts)
seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
start = time.perf_counter()
predict(texts)
again, alone = time.perf_counter() - start, []
for text in singles:
    start = time.perf_counter()
    predict([text])
    alone.append(time.perf_counter() - start)
[peak] = (line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps({
    "accuracy": 100 * sum(a == b for a, b in zip(guesses, labels)) / len(labels),
    "peak MB": int(peak) * 1024 / 1e6,
    "texts a second": len(texts) / seconds,
    "again": len(texts) / again,
    "CPU µs a text": 1e6 * cpu / len(texts),
    "one text, ms": 1000 * statistics.median(alone),
}))
"""


class Side(NamedTuple):
    """A venv, and a program that defines `predict` from texts to labels in it."""

    venv: Path
    program: str
    model: Path
    source: Path | str = ""


def run(venv: Path, *arguments: Any, source: Path | str = "", **options: Any) -> str:
    command: list[Any] = [venv / "bin" / "python", *arguments]
    env = os.environ | {"PYTHONPATH": str(source), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    env.pop("PYTHONPYCACHEPREFIX", None)
    done = subprocess.run(
        command, cwd=venv.parent, env=env, stdout=subprocess.PIPE, text=True, check=True, **options
    )
    return done.stdout


def install(venv: Path, *arguments: Any) -> Path:
    """Installs with this Python's pip, so that the venv holds nothing else."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "-q", *arguments]
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONPATH", "PYTHONPYCACHEPREFIX")}
    subprocess.run(list(map(str, pip)), env=env, check=True)
    return venv


def kept(venv: Path, *packages: Any) -> Path:
    return venv if venv.exists() else install(venv, *packages)


def megabytes(path: Path, without: str = ".pyc") -> float:
    files = (file for file in [path, *path.rglob("*")] if not file.is_symlink() and file.is_file())
    return sum(file.stat().st_size for file in files if file.suffix != without) / 1e6


def exported(work: Path, model: Path, name: str, *flags: str, source: Path = ROOT) -> Side:
    """Exports with a checkout's code, and installs the result over that of the last time."""
    folder = work / "exports" / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(exist_ok=True)
    command = ["-m", "depcnn_jax.main", "export", f"--model={model}", f"--output={folder}", *flags]
    run(Path(sys.prefix), "-P", *command, source=source)
    venv = install(work / f"venv-{name}", folder)
    return Side(venv, f"import {name} as model{_LABELS}", folder / name)


def sides(options: argparse.Namespace) -> dict[str, Side]:
    work, model = options.work, options.model
    found = {
        "the export": exported(work, model, "exported"),
        "with `--int8`": exported(work, model, "exported_int8", "--int8"),
    }
    if options.earlier:
        earlier = exported(work, options.earlier_model, "exported_earlier", source=options.earlier)
        found["the earlier export"] = earlier
    if options.alone:
        return found

    if not (whole := work / "venv-depcnn").exists():  # From a copy, as pip builds in place.
        unwanted = shutil.ignore_patterns(".*", "build", "runs", "tests")
        install(whole, shutil.copytree(ROOT, work / "source", ignore=unwanted, dirs_exist_ok=True))

    def loaded(source: Path, model: Path) -> Side:
        program = f"import depcnn_jax; model = depcnn_jax.load({str(model)!r}){_LABELS}"
        return Side(whole, program, model / "model", source)

    found["`Model.predict`"] = loaded(ROOT, model)
    if options.earlier:
        found["the earlier `Model.predict`"] = loaded(options.earlier, options.earlier_model)
    if not (work / "model2vec").exists():
        trainer = kept(work / "venv-trainer", "fasttext", "model2vec[distill,train]")
        run(trainer, TRAIN_OTHERS, options.data / "train.csv")
    venv = kept(work / "venv-fasttext", "fasttext")
    found["fastText"] = Side(venv, _FASTTEXT, work / "fasttext.bin")
    venv = kept(work / "venv-model2vec", "model2vec>=0.13")
    return found | {"model2vec": Side(venv, _MODEL2VEC, work / "model2vec")}


def seconds(side: Side, program: str) -> float:
    start = time.perf_counter()
    run(side.venv, "-c", program, source=side.source)
    return time.perf_counter() - start


def sizes(side: Side) -> dict[str, float]:
    size = megabytes(side.model)
    apart = size * ("exports" not in side.model.parts[-3:])
    return {
        "model MB": size,
        "installed MB": megabytes(side.venv) + apart,
        "with bytecode": megabytes(side.venv, without="no suffix") + apart,
    }


def medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {column: statistics.median(row[column] for row in rounds) for column in rounds[0]}


def rows_of(path: Path) -> list[list[str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))[1:]


def stream(side: Side, texts: list[str], count: int) -> str:
    """Each line ends in a number, which makes it a new text with a new word."""
    lines = side.venv.parent / "lines.txt"
    with lines.open("w", encoding="utf-8") as file:
        numbered = zip(range(count), itertools.cycle(texts))
        file.writelines(f"{' '.join(text.split())} {number}\n" for number, text in numbered)
    command = [f"{side.venv}/bin/python", "-m", side.model.name, f"--input={lines}", "--top=1"]
    start, peaks = time.perf_counter(), []
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for number, _ in enumerate(process.stdout or (), 1):
            if number % (count // 10) == count // 20:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks.append(round(int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6))
    return f"{number:,} lines in {time.perf_counter() - start:.0f} s; peak MB on the way: {peaks}"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    for flag in ("work", "--data", "--model", "--earlier", "--earlier_model"):
        flags.add_argument(flag, type=lambda path: Path(path).absolute())
    flags.add_argument("--output", type=Path, default=ROOT / "results" / "export.json")
    flags.add_argument("--alone", action="store_true")
    flags.add_argument("--rounds", type=int, default=3)
    flags.add_argument("--lines", type=int, default=0)
    options = flags.parse_args()
    if (options.alone or options.earlier) and options.output == flags.get_default("output"):
        flags.error("these sides would replace the published ones; give --output")
    options.work.mkdir(exist_ok=True)
    texts, labels = zip(*rows_of(options.data / "test.csv"), strict=True)
    if options.lines:
        side = exported(options.work, options.model, "exported")
        return print(stream(side, list(texts), options.lines))

    train = [text for text, _ in rows_of(options.data / "train.csv")]
    warm_up, singles = train[::16], train[8::32]
    warm_up.append("Why was my card delcined?")  # The first typo builds a model of spelling.
    every, given = sides(options), json.dumps([warm_up, singles, texts, labels])
    measured: dict[str, list[dict[str, float]]] = {name: [] for name in every}
    imports, here = [], Side(Path(sys.prefix), "", ROOT)
    for _ in range(options.rounds):  # The sides take turns, since a machine's speed drifts.
        imports.append(seconds(every.get("`Model.predict`", here), "import jax"))
        for name, side in every.items():
            out = run(side.venv, "-c", side.program + _WARM, source=side.source, input=given)
            first = {"first answer, s": seconds(side, side.program + _FIRST)}
            measured[name].append(json.loads(out) | first)

    figures = {name: sizes(side) | medians(measured[name]) for name, side in every.items()}
    command = shlex.join(["python", *sys.argv])
    record = {"command": command, "provenance": provenance.current(), "sides": figures}
    write_json(options.output, record)
    columns = list(figures["the export"])
    print("| |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for name, row in figures.items():
        print(f"| {name} |", " | ".join(f"{v:,.{2 if v < 100 else 0}f}" for v in row.values()), "|")
    print(f"\n`import jax` takes {statistics.median(imports):.2f} s.")
    return None


if __name__ == "__main__":
    main()
