"""Measures runs with a pool of unlabelled rows, into results/unlabelled.json.

    python tools/studies/measure_unlabelled.py [CASE ...] [--result=FILE]

It needs `banking77`, `nlupp_banking` and the benchmarks' files in DEPCNN_DATA_DIR. Each result is
written as it comes, and the runs resume from runs/unlabelled. The case `speed` takes times, so it
runs only if it is named, and needs an idle machine.
"""

import argparse
import csv
import json
import logging
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import depcnn_jax as dj
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.support.storage import read_json, write_json
from depcnn_jax.trees.tree import as_string

FOLDER = Path("runs", "unlabelled")
RESULT = Path(__file__).parents[2] / "results" / "unlabelled.json"
SEEDS, LABELS = range(3), 500
LEAN = {"review.baseline": False, "review.errors": 0, "job.checkpoint_epochs": 1000}
# The config, the training and test rows, and any other keys.
SETS: dict[str, tuple[str, str, str, dict[str, Any]]] = {
    "trec": ("classify", "tfds:trec", "tfds:trec", {}),
    "sst2": ("classify", "tfds:sst2", "tfds:sst2", {}),
    "nlupp": ("multilabel", "nlupp_banking/train.csv", "nlupp_banking/test.csv", {}),
    "semeval2010": (
        "classify_spans",
        "tfds:semeval2010",
        "tfds:semeval2010",
        {"data.other_label": "Other"},
    ),
}
CASES = ("banking77", "skewed", *SETS, "mpnet")
PREDICT = """
import json, sys, time
model, texts = __import__(sys.argv[1]), json.load(sys.stdin)
model.predict(texts[:300])
start = time.perf_counter()
model.predict(texts[300:])
print((len(texts) - 300) / (time.perf_counter() - start))
"""

Rows = Sequence[Sequence[str]]


def read(name: str, part: str = "train") -> Rows:
    layout = Layout(label_sets="nlupp" in name)
    if name.startswith("banking77"):
        layout = Layout(renamed={"label": "category"})
    if not name.startswith("tfds:"):
        name = str(Path(os.environ["DEPCNN_DATA_DIR"], name))
    return [(as_string(e.text), e.label) for e in load_examples(name, part, layout)]


def written(name: str, rows: Rows) -> str:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (path := FOLDER / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "label"][: len(rows[0])], *rows])
    return str(path)


def skewed(rows: Rows, rng: random.Random) -> Rows:
    """Classes keep from all to a tenth of their rows, and TREC's questions are a third of all."""
    classes = rng.sample(names := sorted({label for _, label in rows}), len(names))
    shares = {name: 0.1 ** (n / (len(classes) - 1)) for n, name in enumerate(classes)}
    kept = [row for row in rows if rng.random() < shares[row[1]]]
    return [*kept, *rng.sample(read("tfds:trec"), len(kept) // 2)]


def plan(case: str, seed: int) -> tuple[str, dict[str, Any]]:
    """Writes a case's files, and returns its config and keys. A seed also draws the rows."""
    rng = random.Random(seed)
    labelled: Rows
    pool: Rows
    if case in SETS:
        config, train, test, keys = SETS[case]
        rows = rng.sample(rows := read(train), len(rows))
        labelled, pool = rows[:LABELS], rows[LABELS:]
    else:
        config, test, keys = "classify", "banking77/test.csv", {}
        labelled = read("banking77/train_10.csv")
        known = {text.strip() for text, _ in labelled}
        pool = [row for row in read("banking77/train.csv") if row[0].strip() not in known]
    if case == "skewed":  # With the same labelled rows and seed, the teacher would be the same.
        pool, keys = skewed(pool, rng), {"teacher": FOLDER / f"banking77-{seed}/stages/teacher"}
    if case == "mpnet":
        keys = {"teacher": "hf:sentence-transformers/all-mpnet-base-v2"}
    files = {"train": labelled, "test": read(test, "test"), "unlabelled": [r[:1] for r in pool]}
    paths = {f"data.{k}": written(f"{case}-{seed}-{k}", rows) for k, rows in files.items()}
    return config, keys | paths | {"seed": seed, "data.seed": seed}


def measured(case: str, seed: int) -> dict[str, Any]:
    if case == "skewed":
        measured("banking77", seed)
    (config, keys), workdir = plan(case, seed), FOLDER / f"{case}-{seed}"
    metrics = dj.train_and_evaluate(changed_config(config, LEAN | keys), workdir)
    facts = metrics["unlabelled"]
    result = {name: score["value"] for name, score in facts["test"].items()}
    result |= {key: facts[key] for key in ("kept", "rows", "new", "learnt")}
    result |= {"score": metrics["yardstick"]["score"], "dev": metrics["dev"]}
    result |= {"test": metrics["test"], "provenance": metrics["provenance"]}
    if case == "banking77":
        result["export_megabytes"] = megabytes(exported(workdir, f"student{seed}"))
    return result


def exported(model: Path, name: str) -> Path:
    if not (path := FOLDER / name).exists():
        dj.export(model, path, int8=True)
    return path


def megabytes(folder: Path) -> float:
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return sum(path.stat().st_size for path in files) / 1e6


def speed() -> dict[str, Any]:
    """Times the whole command on BANKING77, and each of its three models as an int8 export."""
    if os.getloadavg()[0] > 0.5:
        sys.exit("the machine is busy; run `speed` when it is idle")
    (config, keys), workdir = plan("banking77", 0), FOLDER / "speed"
    shutil.rmtree(workdir, ignore_errors=True)
    command = [sys.executable, "-m", "depcnn_jax.main", f"--config={config}"]
    command += [f"--workdir={workdir}", *(f"--config.{k}={v}" for k, v in keys.items())]
    start = time.perf_counter()
    subprocess.run(command, check=True)
    result: dict[str, Any] = {"seconds": time.perf_counter() - start, "cores": os.cpu_count()}
    texts = json.dumps([text for text, _ in read("banking77/test.csv")])
    for name in ("without_pool", "teacher", "student"):
        model = workdir if name == "student" else workdir / "stages" / name
        package = exported(model, f"speed/{name}")
        command = [sys.executable, "-c", PREDICT, name]
        rate = subprocess.check_output(command, input=texts, text=True, cwd=package)
        result[name] = {"megabytes": megabytes(package), "texts_a_second": float(rate)}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--result", type=Path, default=RESULT)
    options = parser.parse_args()
    if unknown := {*options.cases} - {*CASES, "speed"}:
        parser.error(f"{unknown.pop()} is none of {', '.join(CASES)} or speed")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("depcnn_jax").setLevel(logging.INFO)
    results = read_json(options.result) if options.result.exists() else {"runs": []}
    # Every case gets a first seed before any gets a second. The large teacher comes last.
    todo = [(case, seed) for seed in SEEDS for case in CASES if case in options.cases]
    for case, seed in sorted(todo, key=lambda run: run[0] == "mpnet"):
        if not any((run["case"], run["seed"]) == (case, seed) for run in results["runs"]):
            results["runs"].append({"case": case, "seed": seed, **measured(case, seed)})
            write_json(options.result, results)
    if "speed" in options.cases:
        write_json(options.result, results | {"speed": speed()})


if __name__ == "__main__":
    main()
