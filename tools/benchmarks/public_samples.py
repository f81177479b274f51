"""Seeded samples of the public sets in DEPCNN_DATA_DIR, as the CSV files that a user would have."""

import csv
import functools
import itertools
import os
import random
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from depcnn_jax.inputs.benchmarks.catalog import BENCHMARKS
from depcnn_jax.trees.tree import as_string

Rows = list[Sequence[str]]

_QUORA_PAIRS = 40_000


def _file(name: str) -> Rows:
    with Path(os.environ["DEPCNN_DATA_DIR"], name).open(encoding="utf-8", newline="") as file:
        return [*csv.reader(file)][1:]


@functools.cache
def _benchmark(name: str, most: int | None = None) -> Rows:
    benchmark = BENCHMARKS[name]
    rows = itertools.islice(benchmark.rows("train"), most)
    return [[*(as_string(benchmark.decode(t)) for t in texts), label] for *texts, label in rows]


def _shuffled(rows: Iterable[Sequence[str]]) -> Rows:
    shuffled = list(rows)
    random.Random(0).shuffle(shuffled)
    return shuffled


def _quora() -> Rows:
    """They are in no order as they come."""
    return _benchmark("quora", _QUORA_PAIRS)


def _candidates() -> Rows:
    """Some questions have hundreds, and a small sample should still have many questions."""
    by_query = itertools.groupby(_benchmark("trecqa"), lambda row: row[0])
    places = [(n // 10, row) for _, rows in by_query for n, row in enumerate(_shuffled(rows))]
    return [row for _, row in sorted(places, key=lambda place: place[0])]


_TEXTS, _PAIRS = ("text", "label"), ("text1", "text2", "label")
# Each set's columns, and its rows in an order of which any start is a fair sample.
_SETS: dict[str, tuple[Sequence[str], Callable[[], Rows]]] = {
    "banking77": (_TEXTS, lambda: _file("banking77/train.csv")),
    "banking77_10": (_TEXTS, lambda: _file("banking77/train_10.csv")),
    "banking77_test": (_TEXTS, lambda: _file("banking77/test.csv")),
    "mr": (_TEXTS, lambda: _shuffled(_benchmark("mr"))),
    "mr_held_out": (_TEXTS, lambda: _shuffled(_benchmark("mr"))[::-1]),
    "trec": (_TEXTS, lambda: _shuffled(_benchmark("trec"))),
    "trec_pool": (("text",), lambda: [row[:1] for row in _shuffled(_benchmark("trec"))[::-1]]),
    "sst5": (_TEXTS, lambda: _shuffled(_benchmark("sst5"))),
    "nlupp": (_TEXTS, lambda: _shuffled(_file("nlupp_banking/train.csv"))),
    "mams": (_TEXTS, lambda: _benchmark("mams")),
    "sick_entailment": (_PAIRS, lambda: _shuffled(_benchmark("sick_entailment"))),
    "sick_relatedness": (_PAIRS, lambda: _shuffled(_benchmark("sick_relatedness"))),
    "trecqa": (("query", "candidate", "label"), _candidates),
    "quora_pairs": (_PAIRS, _quora),
    "quora_questions": (("text",), lambda: [[text] for row in _quora() for text in row[:2]]),
    "quora_solved": (
        ("question", "answer"),
        lambda: [[row[0], f"Answer {n}"] for n, row in enumerate(_quora())],
    ),
    "quora_asked": (("text",), lambda: [row[1:2] for row in _quora()]),
}


def write_sample(path: Path) -> None:
    """Writes the file `SET-ROWS.csv`, or all of a set as `SET.csv`, unless it is there."""
    if path.exists():
        return
    name, _, count = path.stem.partition("-")
    header, read = _SETS[name]
    rows = read()
    if count and len(rows := rows[: int(count)]) < int(count):
        raise ValueError(f"{name} has only {len(rows):,} rows")
    with (scratch := path.with_suffix(".part")).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    scratch.rename(path)
