"""Measures `init_from` beside training from scratch, into results/fine_tuning.json.

    python tools/studies/measure_fine_tuning.py [intents] [same_kind]

It needs `banking77` and the benchmarks' files in DEPCNN_DATA_DIR. Its runs resume from runs/tuning.
"""

import collections
import csv
import os
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import depcnn_jax as dj
from depcnn_jax.experiments.config.loading import changed_config
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.support.storage import read_json, write_json
from depcnn_jax.trees.tree import as_string

FOLDER, RESULT = (
    Path("runs", "tuning"),
    Path(__file__).parents[2] / "results" / "fine_tuning.json",
)
SEEDS, OLD_INTENTS, MORE_ROWS = range(3), 60, 100
FEW_INTENTS, ROWS_AN_INTENT = 12, 28
RECIPES = ("blend", "transformer")
LEAN = {"review.baseline": False, "review.errors": 0, "job.checkpoint_epochs": 1000}

Rows = Sequence[Sequence[str]]
Case = tuple[str, str, list[Rows], Rows]  # A name, a model, each seed's new rows, and the test.


def read(name: str, part: str = "train") -> Rows:
    if not name.startswith("tfds:"):
        name = str(Path(os.environ["DEPCNN_DATA_DIR"], "banking77", name))
    examples = load_examples(name, part, Layout(("text",), {"label": "category"}))
    return [(*map(as_string, example.texts), example.label) for example in examples]


def written(name: str, rows: Rows) -> str:
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (path := FOLDER / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "label"], *rows])
    return str(path)


def trained(name: str, config: str, rows: Rows, keys: dict[str, Any]) -> str:
    keys = LEAN | keys | {"data.train": written(name, rows)}
    dj.train_and_evaluate(changed_config(config, keys), FOLDER / name)
    return str(FOLDER / name)


def accuracies(folder: str, test: Rows, groups: Mapping[str, Iterable[str]]) -> dict[str, float]:
    """Returns the accuracy on all rows and on each group of classes, with its unfamiliar share."""
    labels, results = (
        np.array([label for _, label in test]),
        dj.load(folder).predict(t for t, _ in test),
    )
    right = labels == [row["prediction"] for row in results]
    unfamiliar = np.array([row["familiarity"] < 0.05 for row in results])
    scores = {"all": right.mean()}
    for name, group in groups.items():
        rows = np.isin(labels, [*group])
        scores |= {name: right[rows].mean(), f"unfamiliar_{name}": unfamiliar[rows].mean()}
    return {name: float(score) for name, score in scores.items()}


def banking() -> tuple[str, list[str], Rows, Rows]:
    """Returns a default model of 60 intents, those intents, their unused rows, and the others'."""
    rows, rng = read("train.csv"), random.Random(0)
    old = rng.sample(sorted({label for _, label in rows}), OLD_INTENTS)
    old_rows = [row for row in rows if row[1] in old]
    old_rows = rng.sample(old_rows, len(old_rows))
    spare = len(SEEDS) * MORE_ROWS
    source = trained("banking60", "classify", old_rows[spare:], {})
    return source, old, old_rows[:spare], [row for row in rows if row[1] not in old]


def intents() -> list[dict[str, Any]]:
    """Extends 60 intents to 77, from ten rows of each, or ten of each new one alone."""
    (source, old, _, others), test, ten = banking(), read("test.csv"), read("train_10.csv")
    groups: dict[str, Iterable[str]] = {"old": old, "new": {label for _, label in others}}
    measured = [{"way": "the earlier model", **accuracies(source, test, groups)}]
    ways: dict[str, tuple[Rows, dict[str, Any]]] = {
        "from scratch": (ten, {}),
        "fine-tuned": (ten, {"init_from": source}),
        "frozen encoder": (ten, {"init_from": source, "train.freeze_encoder": True}),
        "new intents' rows alone": ([r for r in ten if r[1] not in old], {"init_from": source}),
    }
    for number, (way, (rows, keys)) in enumerate(ways.items()):
        for seed in SEEDS:
            keys = keys | {"seed": seed, "data.seed": seed, "data.test": written("test77", test)}
            folder = trained(f"intents{number}-{seed}", "classify", rows, keys)
            measured.append({"way": way, **accuracies(folder, test, groups)})
    return measured


def few_intents() -> Iterator[Case]:
    """Models of 12 intents get rows of two of them, or of the two others most like them."""
    rows, test = read("train.csv"), read("test.csv")
    by_intent = collections.defaultdict(list)
    for row in random.Random(0).sample(rows, len(rows)):
        by_intent[row[1]].append(row)
    old = random.Random(0).sample(sorted(by_intent), FEW_INTENTS)

    def some(names: Sequence[str], number: int) -> Rows:
        start = number * ROWS_AN_INTENT
        return [row for name in names for row in by_intent[name][start : start + ROWS_AN_INTENT]]

    sources = {r: trained(f"twelve-{r}", f"classify:{r}", some(old, 0), {}) for r in RECIPES}
    blend = dj.load(sources["blend"])

    def confidence(name: str) -> float:
        results = blend.predict(text for text, _ in some([name], 0))
        return float(np.mean([max(row["probabilities"].values()) for row in results]))

    others = [name for name in by_intent if name not in old and some([name], len(SEEDS))]
    close = sorted(others, key=confidence)[-2:]
    for recipe, source in sources.items():
        more = [some(old[2 * seed : 2 * seed + 2], 1) for seed in SEEDS]
        yield f"12 intents, {recipe}", source, more, [row for row in test if row[1] in old]
        more, tested = (
            [some(close, seed) for seed in SEEDS],
            [r for r in test if r[1] in old + close],
        )
        yield f"12 intents and two close ones, {recipe}", source, more, tested


def many_rows() -> Iterator[Case]:
    """Large models get 100 more rows. On TREC they hold only four of the six classes."""

    def by_seed(spare: Rows) -> list[Rows]:
        return [spare[seed * MORE_ROWS : (seed + 1) * MORE_ROWS] for seed in SEEDS]

    source, old, spare, _ = banking()
    yield "BANKING77, blend", source, by_seed(spare), [r for r in read("test.csv") if r[1] in old]
    rows = random.Random(0).sample(rows := [*read("tfds:trec")], len(rows))
    spare = [row for row in rows[:600] if row[1] not in ("LOC", "NUM")]
    for recipe in ("blend", "best"):
        source = trained(f"trec-{recipe}", f"classify:{recipe}", rows[600:], {})
        yield f"TREC, {recipe}", source, by_seed(spare), read("tfds:trec", "test")


def same_kind() -> list[dict[str, Any]]:
    """Continues models on rows that lack some of their classes."""
    measured = []
    for number, (case, source, by_seed, test) in enumerate([*many_rows(), *few_intents()]):
        for seed, more in zip(SEEDS, by_seed, strict=True):
            keys = {"init_from": source, "seed": seed}
            folder = trained(f"more{number}-{seed}", "classify", more, keys)
            present = {label for _, label in more}
            groups = {"lacking": {label for _, label in test} - present, "present": present}
            before, after = (accuracies(model, test, groups) for model in (source, folder))
            measured.append({"case": case, "before": before, "after": after})
    return measured


if __name__ == "__main__":
    for part in (intents, same_kind):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            measured = {part.__name__: part()}
            write_json(RESULT, (read_json(RESULT) if RESULT.exists() else {}) | measured)
