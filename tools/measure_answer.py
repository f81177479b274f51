"""Measures `answer` beside TF-IDF search, on the held-out pairs of a finished duplicates run.

    python tools/measure_answer.py runs/quora [--part=dev]

Labelled duplicates are joined into groups. Some questions are asked, and the rest are solved. A hit
is a solved question from the asked one's group. Unlabelled duplicates count as misses, so all the
rates are lower bounds. Use a run with data.split=component, whose model saw none of the questions.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int
from ml_collections import ConfigDict
from sklearn.feature_extraction.text import TfidfVectorizer

import depcnn_jax
from depcnn_jax.config.checks import run_settings
from depcnn_jax.data.links import link_texts
from depcnn_jax.inference.model import Model
from depcnn_jax.pipeline.inputs import Inputs
from depcnn_jax.storage import read_json
from depcnn_jax.text.example import Example, plain

TOP = 5


def question_groups(pairs: Sequence[Example]) -> tuple[list[str], Int[np.ndarray, " questions"]]:
    """Returns the distinct questions, and a number that each shares with its duplicates."""
    numbers = link_texts(pairs, [pair.label == "1" for pair in pairs]).ravel()
    groups = dict(zip((plain(text) for pair in pairs for text in pair.texts), numbers, strict=True))
    return list(groups), np.array(list(groups.values()))


def draw(groups: Int[np.ndarray, " questions"], asked: int, solved: int) -> list[np.ndarray]:
    """Picks questions that have a solved duplicate, as many that have none, and the solved ones."""
    order = np.random.default_rng(0).permutation(len(groups))
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    alone = np.bincount(groups)[groups[firsts]] == 1
    known, new = firsts[~alone][:asked], firsts[alone][:asked]
    rest = order[~np.isin(order, [*known, *new])]
    needed = np.isin(groups[rest], groups[known])
    return [known, new, np.sort(rest[np.argsort(~needed, kind="stable")][:solved])]


def tfidf_search(solved: list[str], asked: list[str]) -> Int[np.ndarray, "asked top"]:
    tfidf = TfidfVectorizer(sublinear_tf=True)
    table = tfidf.fit_transform(solved).T.tocsr()
    rows = ((row @ table).toarray()[0] for row in tfidf.transform(asked))
    return np.array([np.argsort(-row, kind="stable")[:TOP] for row in rows])


def measure(model: Model, pairs: Sequence[Example], asked: int, solved: int) -> dict:
    questions, groups = question_groups(pairs)
    picks = draw(groups, asked, solved)
    known, new, table = ([questions[row] for row in rows] for rows in picks)

    def hit_rates(found: Int[np.ndarray, "asked top"]) -> dict[str, float]:
        hits = groups[picks[2]][found] == groups[picks[0], None]
        return {"top1": hits[:, 0].mean(), f"top{TOP}": hits.any(1).mean()}

    start = time.perf_counter()
    faq = depcnn_jax.Faq(model, table, table)
    faq.answer(table[:200])  # Loads the parser, and compiles.
    ready = time.perf_counter()
    answers = faq.answer(known + new, TOP, threshold=0)
    seconds = time.perf_counter() - ready

    found = np.array([[match["index"] for match in answer["matches"]] for answer in answers])
    passed = np.array([answer["matches"][0]["score"] for answer in answers]) >= model.threshold
    right = groups[picks[2]][found[: len(known), 0]] == groups[picks[0]]
    return {
        "solved": len(table),
        "asked": len(answers),
        "start_seconds": ready - start,
        "questions_a_second": len(answers) / seconds,
        "answer": hit_rates(found[: len(known)]),
        "tfidf": hit_rates(tfidf_search(table, known)),
        "threshold": model.threshold,
        "with_a_duplicate": {
            "right": (passed[: len(known)] & right).mean(),
            "wrong": (passed[: len(known)] & ~right).mean(),
        },
        "without_a_duplicate": {"unanswered": 1 - passed[len(known) :].mean()},
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("workdir", type=Path)
    options.add_argument("--part", choices=["dev", "test"], default="test")
    options.add_argument("--asked", type=int, default=1000, help="of each kind")
    options.add_argument("--solved", type=int, default=50_000)
    arguments = options.parse_args()
    config = ConfigDict(read_json(arguments.workdir / "config.json")["config"])
    pairs = getattr(Inputs(run_settings(config)).splits(max(config.data.fold, 0)), arguments.part)
    model = depcnn_jax.load(arguments.workdir)
    print(json.dumps(measure(model, pairs, arguments.asked, arguments.solved), indent=2))


if __name__ == "__main__":
    main()
