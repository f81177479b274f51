"""Does a tree add anything to a fine-tuned transformer? The comparisons were fixed beforehand.

    python tools/data/derived_sets.py
    python tools/studies/studies.py 'tuned-syntax-*'
    python tools/studies/tuned_syntax.py

As a config, this file takes the recipe SET-MODEL. Run alone, it makes each of `COMPARISONS` on each
set, and corrects for all those tests at once.
"""

from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

import depcnn_jax as dj
from depcnn_jax.experiments.comparing.records import outcomes
from depcnn_jax.support.storage import read_json, read_json_lines, write_json
from depcnn_jax.tasks.evaluation.significance import difference, holm, summarize

PARSER = "spacy:en_core_web_lg"
SETS = {"trec": "trec", "sick": "sick_entailment", "roles": "classify"}
# The encoder, the parser and `model.trees`. Only the generated set has true trees.
MODELS = {
    "pooled": ("pooled", "auto", "parsed"),
    "depcnn": ("depcnn", PARSER, "parsed"),
    "chain": ("dtbcnn", PARSER, "chain"),
    "parsed": ("dtbcnn", PARSER, "parsed"),
    "true": ("dtbcnn", "given", "parsed"),
}
COMPARISONS = [("depcnn", "pooled"), ("parsed", "pooled"), ("parsed", "chain"), ("true", "chain")]


def get_config(recipe: str = "roles-true") -> ConfigDict:
    name, model = recipe.split("-")
    config = dj.load_config(f"{SETS[name]}:transformer")
    config.model.encoder, config.parser, config.model.trees = MODELS[model]
    if model != "pooled":
        filters = 100 if model == "depcnn" else 300  # So both give 300 features.
        config.model.update(
            windows=(1, 2, 3), filters=filters, dropout=0.1, differences=name == "sick"
        )
    if name == "roles":  # An epoch is 25 steps, and the likelihood would rise for ever.
        config.data.update({p: f"runs/sets/roles_{p}.conllu" for p in ("train", "dev", "test")})
        config.data.update(assignment="dealt", refit=False)
        config.train.update(epochs=200, patience=10, goal="accuracy")
    return config


def by_model(name: str) -> dict[str, np.ndarray]:
    """Returns, for each model, whether each seed got each test example right."""
    folder = Path("runs", "studies", f"tuned-syntax-{name}")
    records = {line["run"]: line for line in read_json_lines(folder / "runs.jsonl")}
    return {
        cell["values"]["recipe"].split("-")[1]: np.array(
            [outcomes(records[run["run"]], "test") for run in cell["runs"]]
        )
        for cell in read_json(folder / "results.json")["cells"]
    }


def tests() -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for name in SETS:
        right = by_model(name)
        for model, against in (pair for pair in COMPARISONS if pair[0] in right):
            ours, theirs = right[model], right[against]
            test = difference(ours.mean(1), theirs.mean(1), ours - theirs)
            rows.append(
                {"set": name, "model": model, "against": against, "score": summarize(ours.mean(1))}
                | {key: test[key] for key in ("mean", "interval", "p")}
            )
    return [row | {"p_holm": p} for row, p in zip(rows, holm([r["p"] for r in rows]), strict=True)]


if __name__ == "__main__":
    write_json(Path(__file__).parents[2] / "results" / "tuned-syntax.json", {"tests": tests()})
