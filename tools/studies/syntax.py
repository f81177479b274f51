"""Where does syntax help? The recipe `best` on five kinds of tree, in comparisons fixed beforehand.

    python tools/data/derived_sets.py
    python tools/studies/studies.py 'syntax-*'
    python tools/studies/syntax.py

As a config, this file takes the recipe SET-TREES. Run alone, it tests each of `SLICES` with each
kind of tree against the chain, corrects for all those tests at once, and draws the result.
"""

import textwrap
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from ml_collections import ConfigDict

import depcnn_jax as dj
from depcnn_jax.experiments.comparing.records import outcomes
from depcnn_jax.experiments.reporting.figures import save
from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.support.storage import read_json, read_json_lines, write_json
from depcnn_jax.tasks.evaluation.significance import LEVEL, difference, holm, summarize
from depcnn_jax.trees.tree import as_string

ROOT = Path(__file__).parents[2]
WEAK, STRONG = "spacy:en_core_web_lg", "spacy:en_core_web_trf"
# The parser, and `model.trees`. Only the generated set has true trees.
TREES = {
    "chain": (WEAK, "chain"),
    "random": (WEAK, "random"),
    "weak": (WEAK, "parsed"),
    "strong": (STRONG, "parsed"),
    "true": ("given", "parsed"),
}
# The set, and the least and the most words of the test sentences that count.
SLICES = {
    "who chased whom, nested deeper than in training": ("roles", 0, 1000),
    "SICK, entailment": ("sick", 0, 1000),
    'SST-5, with negation or "but"': ("contrast", 0, 1000),
    "the same, up to 20 words": ("contrast", 0, 20),
    "the same, longer": ("contrast", 21, 1000),
    "TREC, from 400 questions": ("few", 0, 1000),
}


def get_config(recipe: str = "roles-true") -> ConfigDict:
    name, trees = recipe.split("-")
    config = dj.load_config("sick_entailment:best" if name == "sick" else "classify:best")
    config.data.update(assignment="dealt", refit=False)  # As in the published results.
    config.parser, config.model.trees = TREES[trees]
    config.vectors, config.model.lowercase = WEAK, False  # A parser needs the capitals.
    config.train.update(epochs=200, patience=4 if name in ("sick", "contrast") else 10)
    if name == "roles":  # Its likelihood would rise for ever.
        config.train.goal = "accuracy"
    if name == "few":
        config.data.update(train="runs/sets/trec_few.conllu", dev="runs/sets/trec_dev.conllu")
        config.data.test = "tfds:trec"
    elif name != "sick":
        config.data.update({p: f"runs/sets/{name}_{p}.conllu" for p in ("train", "dev", "test")})
    return config


def by_trees(name: str, least: int, most: int) -> dict[str, np.ndarray]:
    """Returns, for each kind of tree, whether each seed got each of a slice's examples right."""
    folder = Path("runs", "studies", f"syntax-{name}")
    records, by_kind = {line["run"]: line for line in read_json_lines(folder / "runs.jsonl")}, {}
    for cell in read_json(folder / "results.json")["cells"]:
        right = np.array([outcomes(records[run["run"]], "test") for run in cell["runs"]])
        if name == "contrast":
            rows = read_examples("runs/sets/contrast_test.conllu", Layout(), need_labels=True)
            right = right[:, [least <= len(as_string(row.text).split()) <= most for row in rows]]
        by_kind[cell["values"]["recipe"].split("-")[1]] = right
    return by_kind


def tests() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for title, chosen in SLICES.items():
        by_kind = by_trees(*chosen)
        chain = by_kind.pop("chain")
        for trees, right in by_kind.items():
            test = difference(right.mean(1), chain.mean(1), right - chain)
            rows.append(
                {"slice": title, "trees": trees, "examples": right.shape[1]}
                | {"chain": summarize(chain.mean(1)), "score": summarize(right.mean(1))}
                | {key: test[key] for key in ("mean", "interval", "p")}
            )
    return [row | {"p_holm": p} for row, p in zip(rows, holm([r["p"] for r in rows]), strict=True)]


def figure(rows: list[dict[str, Any]]) -> Figure:
    """The generated set has its own scale. A filled dot has passed the corrected test."""
    drawn = Figure((7.2, 4.6), layout="constrained")
    groups = [*SLICES][:1], [*SLICES][1:]
    for axes, titles in zip(drawn.subplots(2, height_ratios=[1.1, 4]), groups, strict=True):
        axes.axvline(0, color="grey", linewidth=0.8)
        for row in (row for row in rows if row["slice"] in titles):
            kind = [*TREES].index(row["trees"]) - 1
            height, colour = titles.index(row["slice"]) + 0.22 * (kind - 1), f"C{kind}"
            fill = colour if row["p_holm"] < LEVEL else "white"
            axes.hlines(height, *(100 * end for end in row["interval"]), colour)
            axes.plot(100 * row["mean"], height, "o", color=colour, markerfacecolor=fill)
        labels = [textwrap.fill(title, 28) for title in titles]
        axes.set(yticks=range(len(titles)), yticklabels=labels, ylim=(len(titles) - 0.4, -0.5))
    axes.set_xlabel("test accuracy over that of chains, in points")
    names = ["random trees", "weak parser", "strong parser", "true trees"]
    keys = [Line2D([], [], color=f"C{kind}", marker="o") for kind in range(len(names))]
    drawn.legend(keys, names, loc="outside upper right", ncols=4, frameon=False)
    return drawn


if __name__ == "__main__":
    write_json(ROOT / "results" / "syntax.json", {"tests": (tested := tests())})
    save(lambda: figure(tested), [ROOT / "docs" / "syntax.svg"])
