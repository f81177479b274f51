"""What the command line prints at the end of a run."""

import itertools
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from depcnn_jax.config import NETWORK, model_name
from depcnn_jax.data.tasks import TASKS
from depcnn_jax.models.encoder import PLUGINS, encoder_class
from depcnn_jax.storage import read_json_lines
from depcnn_jax.text.tree import quote

_FEW_ROWS = 200
_SUGGESTIONS = {
    "classify": [
        "echo 'Where do otters sleep?' | {depcnn} predict {model} --input=-",
        "echo 'Where do otters sleep?' | {depcnn} explain {model} --input=- --output=why.html",
        "{depcnn} --config=classify --config.data.train=YOUR.csv",
        "{depcnn} --help",
    ],
    "duplicates": [
        "{depcnn} predict {model} --input=PAIRS.csv  # with the columns text1 and text2",
        "{depcnn} answer {model} --faq=SOLVED.csv --input=NEW.txt  # with question and answer",
        "{depcnn} dedupe {model} --input=TEXTS.txt",
    ],
    "rank": ["{depcnn} predict {model} --input=PAIRS.csv  # with the columns query and candidate"],
}


def summary(metrics: dict[str, Any], config: ConfigDict, workdir: Path) -> list[str]:
    """Returns the scores, a few predictions, and what to try next."""
    task = TASKS[config.task]
    lines = [
        f"{part:<5}" + "  ".join(f"{name} {score:.4f}" for name, score in metrics[part].items())
        for part in ("dev", "test")
    ]
    if config.data.phrases:
        lines.append("Trained on phrases, and scored on whole sentences.")
    if members := [m for fold in metrics.get("folds", [metrics]) for m in fold.get("members", ())]:
        alone = [member["test"][task.goal] for member in members]
        lines.append(
            f"These are an ensemble's scores. Alone, its members have a test {task.goal} of "
            f"{statistics.fmean(alone):.4f}, with a spread of {statistics.stdev(alone):.4f}."
        )
    if "folds" in metrics:
        spread = statistics.stdev(fold["test"][task.goal] for fold in metrics["folds"])
        lines.append(
            f"Means of {config.data.folds} folds; test {task.goal} has a spread of {spread:.4f}."
        )

    lines += ["", *_yardstick(metrics["yardstick"], model_name(config))]
    if not config.data.folds and metrics["coverage"][0]["rows"] < _FEW_ROWS:
        lines.append(
            "The test part is small."
            + ("" if config.data.test else " --config.data.folds=5 would test on every row.")
        )
    if config.task == "classify":
        lines += ["", "--min_confidence  answered  accuracy on test"]
        row_format = "{min_confidence:>16}  {coverage:8.1%}  {accuracy:8.1%}"
        lines += [row_format.format_map(row) for row in metrics["coverage"]]

    lines += ["", "Some test predictions:"]
    rows = [row for row in read_json_lines(workdir / "predictions.jsonl") if row["prediction"]]
    for row in itertools.islice(rows, 0, None, max(len(rows) // 4, 1)):
        guess, label = row["prediction"], row["label"]
        verdict = "" if guess == label else f", but the label is {label}"
        texts = " and ".join(quote(row[role]) for role in task.roles)
        lines.append(f"  {texts}: {guess} ({row['probabilities'][guess]:.2f}){verdict}")

    return [*lines, "", *_next_steps(config, workdir)]


def _yardstick(yardstick: dict[str, Any], encoder: str) -> list[str]:
    lines = [f"Test {yardstick['score']}, with its 95% interval:"]
    width = max(len(encoder) + 2, 20)
    for key, name in {"model": encoder, "baseline": "TF-IDF, linear SVM"}.items():
        if result := yardstick.get(key):
            low, high = result["interval"]
            lines.append(f"  {name:<{width}}{result['value']:6.1%}  ({low:.1%} to {high:.1%})")
    return [*lines, yardstick["verdict"]] if "verdict" in yardstick else lines


def _next_steps(config: ConfigDict, workdir: Path) -> list[str]:
    if config.learner != NETWORK or not config.job.keep_weights:
        return [f"This run keeps no model. {workdir / 'report.html'} shows where it fails."]
    if not (workdir / "model").is_dir():
        return [f"The model is not in {workdir}; delete that folder to train it again."]
    # The `depcnn` script of a venv that is not activated is not on the PATH.
    started = (
        [sys.executable, "-m", "depcnn_jax.main"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    )
    model = [f"--model={workdir / 'model'}"]
    if config.parser == "given":  # New text comes with no trees.
        trees = encoder_class(config.model.encoder).trees
        model.append("--parser=" + ("chain" if trees == "dependency" else "stanza:en"))
    if plugin := PLUGINS.get(config.model.encoder):
        model.append(f"--plugin={plugin.file}")
    return [
        f"The model is in {workdir}, and {workdir / 'report.html'} shows where it fails. Try next:",
        *(
            "  " + line.format(depcnn=shlex.join(started), model=shlex.join(model))
            for line in _SUGGESTIONS[config.task]
        ),
    ]
