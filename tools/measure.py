"""Measures the scores in docs/results.md, one run at a time, and prints their table.

    python tools/measure.py [ROW ...]

Each run goes into results/runs.json as it ends, and one that is there is not repeated. To measure
a run again, delete it from that file.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import depcnn_jax
from depcnn_jax.storage import read_json, write_json

RESULTS = Path(__file__).parent.parent / "results" / "runs.json"
SPACY = "spacy:en_core_web_lg"
CHINESE = "stanza:runs/stanza/zh-hans"  # From train_stanza.py.
# A row is a config and any changed keys, with its number of seeds.
SEEDS = {
    "sst5:depcnn": 5,
    "sst5:dtbcnn": 3,
    "sst5:ctbcnn": 3,
    "sst2:depcnn": 3,
    "trec:depcnn": 5,
    "trec:dtbcnn": 5,
    "cr:depcnn": 1,
    "classify:depcnn data.train=runs/csv/trec.csv data.test=runs/csv/trec_test.csv": 3,
    "classify:depcnn data.train=runs/csv/mr.csv": 3,  # From benchmark_csv.py.
    "classify:depcnn data.train=runs/csv/cr.csv": 3,
    "kuake_qic:depcnn": 3,
    "covid_pairs:depcnn": 3,
    "trecqa:depcnn": 5,
    "quora:depcnn data.fold=0": 1,
    "quora:depcnn data.fold=0 data.split=component": 1,
    "duplicates:depcnn data.train=tfds:quora data.folds=10 data.fold=0 data.split=component": 1,
}
SHOWN = {
    "classify": ["accuracy", "binary_accuracy", "calibration_error"],
    "duplicates": ["accuracy", "f1", "qtp", "qtn"],
    "rank": ["map", "mrr", "clean_map", "clean_mrr"],
}


def stand_ins(name: str) -> list[str]:
    """Returns the parser and vectors that take the place of those that must be downloaded."""
    config = depcnn_jax.load_config(name)
    parsers = {"stanza:en": SPACY, "stanza:zh-hans": CHINESE}
    vectors = SPACY if config.vectors.startswith("glove:") else config.vectors
    return [f"parser={parsers.get(config.parser, config.parser)}", f"vectors={vectors}"]


def measure(row: str, seed: int, prepared: set[tuple[str, ...]]) -> dict[str, Any]:
    name, *changes = row.split()
    changes += [*stand_ins(name), f"seed={seed}"]
    arguments = [f"--config={name}", *(f"--config.{change}" for change in changes)]
    workdir = Path("runs", "measure", re.sub(r"\W+", "-", f"{row} {seed}"))
    shutil.rmtree(workdir, ignore_errors=True)  # A finished run would not train, and so use less.
    program = [sys.executable, "-m", "depcnn_jax.main"]
    if (data := (name, *(change for change in changes if "data.train" in change))) not in prepared:
        # So that no run's memory or time includes the parser's.
        subprocess.run([*program, "prepare", *arguments], stdout=sys.stderr, check=True)
        prepared.add(data)
    process = subprocess.Popen([*program, *arguments, f"--workdir={workdir}"], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed with seed {seed}")

    metrics = read_json(workdir / "metrics.json")
    return {
        "command": " ".join(["depcnn", *arguments]),
        "phrases": read_json(workdir / "config.json")["config"]["data"]["phrases"],
        "dev": metrics["dev"],
        "test": metrics["test"],
        "baseline": metrics["yardstick"]["baseline"]["value"],
        "peak_gigabytes": round(usage.ru_maxrss * 1024 / 1e9, 2),  # Linux counts in KiB.
    }


def table_row(name: str, runs: list[dict[str, Any]], score: str) -> str:
    dev, test = ([100 * run[part][score] for run in runs] for part in ("dev", "test"))
    spread = f" ± {statistics.stdev(test):.1f}" if len(runs) > 1 else ""
    cells = [
        f"`{name}`",
        f"`{score}`",
        "yes" if runs[0]["phrases"] else "no",
        f"{statistics.fmean(dev):.1f}",
        f"**{statistics.fmean(test):.1f}**{spread}",
        ", ".join(f"{value:.1f}" for value in test),
    ]
    return f"| {' | '.join(cells)} |"


def read_results() -> dict[str, Any]:
    return read_json(RESULTS) if RESULTS.exists() else {}


def main() -> None:
    RESULTS.parent.mkdir(exist_ok=True)
    rows = ["| config | score | phrases | dev | test | test, by seed |", "|---" * 6 + "|"]
    prepared: set[tuple[str, ...]] = set()
    for name in sys.argv[1:] or SEEDS:
        runs = []
        for seed in range(SEEDS[name]):
            key = f"{name} seed {seed}"
            runs.append(read_results().get(key) or measure(name, seed, prepared))
            # Read again, since another process may have measured other rows meanwhile.
            write_json(RESULTS, dict(sorted((read_results() | {key: runs[-1]}).items())))
        task = depcnn_jax.load_config(name.split()[0]).task
        rows += [table_row(name, runs, score) for score in SHOWN[task] if score in runs[0]["test"]]
        if "baseline" in runs[0]:
            baseline = statistics.fmean(run["baseline"] for run in runs)
            rows.append(f"| `{name}` | TF-IDF | | | {100 * baseline:.1f} | |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
