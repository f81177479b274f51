"""Do parses help where a label is about marked spans? The comparisons were fixed beforehand.

    python tools/data/derived_sets.py
    python tools/studies/studies.py 'span-syntax-*'
    python tools/studies/span_syntax.py

As a config, this file takes the recipe SET-ROWS-VECTORS, and each study varies `model.trees`. Run
alone, it tests the parses against each of `CONTROLS` in each of `CONDITIONS`, on the set's main
score, and corrects for all those tests at once.

A control keeps every input that needs no tree: the marks, the offsets from the spans, and the path,
which on a chain is the words between the spans.
"""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import depcnn_jax as dj
from depcnn_jax.experiments.comparing.records import outcomes
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.inputs.text.marks import unmarked
from depcnn_jax.support.storage import read_json, read_json_lines, write_json
from depcnn_jax.tasks.evaluation.clusters import cluster_totals
from depcnn_jax.tasks.evaluation.significance import difference, holm

SPACY = "spacy:en_core_web_lg"
CONDITIONS = [*itertools.product(("semeval2010", "mams"), ("1000", "all"), ("static", "minilm"))]
CONTROLS = ("chain", "random")


def get_config(recipe: str = "semeval2010-all-static") -> ConfigDict:
    name, rows, vectors = recipe.split("-")
    config = dj.load_config(f"{name}:best")
    config.vectors = SPACY
    if vectors == "minilm":
        shape = {key: config.model[key] for key in ("encoder", "filters", "layers", "relations")}
        config = dj.load_config(f"{name}:transformer")
        config.model.update(shape, dropout=0.1)
    config.parser, config.model.lowercase = SPACY, False  # A parser needs the capitals.
    config.data.refit = False
    if rows != "all":  # Dev is held out of these rows too.
        config.data.update(train=f"runs/sets/{name}_{rows}.csv", dev="")
    return config


def by_trees(condition: str) -> dict[str, np.ndarray]:
    """Returns, for each kind of tree and each seed, values by test row whose mean is the score."""
    folder = Path("runs", "studies", f"span-syntax-{condition}")
    records = {line["run"]: line for line in read_json_lines(folder / "runs.jsonl")}
    return {
        cell["values"]["model.trees"]: np.array(
            [outcomes(records[run["run"]], "test") for run in cell["runs"]]
        )
        for cell in read_json(folder / "results.json")["cells"]
    }


def sentences(name: str) -> list[int]:
    """Numbers the test rows alike where they mark one sentence, since they then err together."""
    texts = [unmarked(row.text) for row in load_examples(f"tfds:{name}", "test", Layout())]
    numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
    return [numbers[text] for text in texts]


def tests() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for name, *rest in CONDITIONS:
        by_kind, ids = by_trees(condition := "-".join([name, *rest])), sentences(name)
        for control in CONTROLS:
            ours, theirs = by_kind["parsed"], by_kind[control]
            gains = np.array([cluster_totals(by_row, ids) for by_row in ours - theirs])
            test = difference(ours.mean(1), theirs.mean(1), gains)
            rows.append(
                {"condition": condition, "against": control}
                | {key: test[key] for key in ("mean", "interval", "p")}
            )
    return [row | {"p_holm": p} for row, p in zip(rows, holm([r["p"] for r in rows]), strict=True)]


if __name__ == "__main__":
    write_json(Path(__file__).parents[2] / "results" / "span-syntax.json", {"tests": tests()})
