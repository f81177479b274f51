"""What the command line prints at the end of a run, or of an audit."""

import contextlib
import itertools
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depcnn_jax.experiments.reporting.advice import MULTILINGUAL, is_mostly_english
from depcnn_jax.experiments.reporting.class_names import class_names, named_prediction
from depcnn_jax.experiments.reporting.notes import notes
from depcnn_jax.experiments.reporting.pages import shown_score
from depcnn_jax.experiments.reporting.pool import pool_summary
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.experiments.reporting.published import beside_the_paper
from depcnn_jax.inference.explaining.rendering import shown
from depcnn_jax.inference.folder import describe
from depcnn_jax.inference.usage import suggested_commands
from depcnn_jax.inputs.labels import SETS
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.inputs.text.span_fields import marked_by
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.settings import POOLED, RunSettings
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.tasks import TASKS, Task
from depcnn_jax.tasks.evaluation.significance import LEVEL
from depcnn_jax.tasks.spans import ClassifySpans
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import quote

_FEW_ROWS = 200
_MOST_LISTED = 10
_AROUND_A_SPAN = 20  # Characters.


def summary(
    metrics: dict[str, Any],
    settings: RunSettings,
    workdir: Path,
    transformer_flags: Sequence[str] = (),
    own_flags: Sequence[str] = (),
) -> list[str]:
    """Returns the scores, a few predictions, what to try next, and any paper's score.

    Args:
        transformer_flags: Those that would run the recipe `transformer` on the same data.
        own_flags: Those that gave this run its config.
    """
    task = TASKS[settings.task].from_settings(settings)
    goal = task.goals[0]
    names = class_names(settings)
    rows = [named_prediction(row, names) for row in read_json_lines(workdir / "predictions.jsonl")]
    lines = [
        f"{part:<5}" + "  ".join(f"{name} {score:.4f}" for name, score in metrics[part].items())
        for part in ("dev", "test")
        if metrics[part]
    ]
    lines += notes(metrics, settings, task)
    if own_flags and isinstance(task, ClassifySpans):
        lines += _on_adding_a_parser(settings, own_flags)
    if not metrics["test"]:
        return [*lines, "", *_next_steps(settings, task, workdir, metrics)]
    if settings.data.phrases:
        lines.append("Trained on phrases, and scored on whole sentences.")
    folds = metrics.get("folds", [metrics])
    members = [member for fold in folds for member in fold.get("members", ())]
    if members:
        alone = [member["test"][goal] for member in members]
        lines.append(
            f"These are an ensemble's scores. Alone, its members have a test {goal} of "
            f"{np.mean(alone):.4f}, with a spread of {np.std(alone, ddof=1):.4f}."
        )
    if "folds" in metrics:
        spread = np.std([fold["test"][goal] for fold in metrics["folds"]], ddof=1)
        lines.append(
            f"Means of {settings.data.folds} folds; test {goal} has a spread of {spread:.4f}."
        )

    if "model" in metrics["yardstick"]:
        lines += ["", *_against_baseline(metrics["yardstick"], settings.model_name, task)]
        if transformer_flags and _needs_a_stronger_model(metrics["yardstick"], settings):
            is_english = is_mostly_english(row[role] for row in rows for role in task.roles)
            multilingual = [] if is_english else [f"--config.vectors={MULTILINGUAL}"]
            lines += [
                "A pretrained transformer may do better. This downloads one, and fine-tunes it:",
                "  " + shlex.join([*_program(), *transformer_flags, *multilingual]),
            ]
    lines += pool_summary(metrics, settings, task)
    if not settings.data.folds and len(rows) < _FEW_ROWS:
        lines.append(
            "The test part is small."
            + ("" if settings.data.test else " --config.data.folds=5 would test on every row.")
        )
    lines += _on_untested_classes(rows, task)
    lines += [*presentation(task).summary(metrics), "", "Some test predictions:"]
    rows = [row for row in rows if row["prediction"] is not None]
    for row in itertools.islice(rows, 0, None, max(len(rows) // 4, 1)):
        prediction, label = row["prediction"], row["label"]
        confidence = f" ({max(row['probabilities'].values()):.2f})" if task.has_confidence else ""
        unobserved = row.get("unjudged")
        scored = (
            [name for name in prediction if name not in unobserved] if unobserved else prediction
        )
        verdict = "" if scored == label else f", but the label is {shown(label)}"
        texts = " and ".join(_quote(marked_by(row, row[role])) for role in task.roles)
        lines.append(f"  {texts}: {shown(prediction)}{confidence}{verdict}")

    lines += ["", *_next_steps(settings, task, workdir, metrics)]
    paper = beside_the_paper(metrics["test"], settings)
    return [*lines, "", *paper] if paper else lines


def audit_summary(findings: dict[str, Any]) -> list[str]:
    """Returns the counts of what `audit` found, each with its first cases."""
    conflicts, overlaps = findings["conflicts"], findings["overlapping_classes"]
    lines = [
        f"The model disagrees with {findings['suspects']:,} of the {len(findings['rows']):,} "
        "rows, and those come first.",
        f"Texts with different labels in different rows: {len(conflicts):,}",
    ]
    for conflict in conflicts[:_MOST_LISTED]:
        first_rows: dict[str, int] = {}
        for label, row in zip(conflict["labels"], conflict["rows"], strict=True):
            first_rows.setdefault(shown(label), row)
        labels = [f"{label} in row {row}" for label, row in first_rows.items()][:_MOST_LISTED]
        texts = " and ".join(map(_quote_tagged, conflict["texts"]))
        lines.append(f"  {texts}: {', '.join(labels)}")
    if overlaps:
        lines.append(f"Pairs of classes that the model cannot tell apart: {len(overlaps):,}")
    for pair in overlaps:
        counts = f"{pair['swapped']:,} of their {pair['rows']:,} rows"
        lines.append(f"  {' and '.join(pair['classes'])}: {counts} are taken for the other")
    return lines


def _quote(marked: Marked) -> str:
    """Shows the start of a text, or its tagged spans and the words around them."""
    if not marked.spans:
        return quote(marked.text)
    parts = re.split("(</?e[12]>)", marked.tagged)
    parts[0] = _shortened(parts[0], 0, 2 * _AROUND_A_SPAN // len(marked.spans))
    parts[-1] = _shortened(parts[-1], 2 * _AROUND_A_SPAN // len(marked.spans), 0)
    parts[1:-1] = (_shortened(part, _AROUND_A_SPAN, _AROUND_A_SPAN) for part in parts[1:-1])
    return repr("".join(parts))


def _quote_tagged(text: str) -> str:
    with contextlib.suppress(UserError):  # Under another task, what looks like a tag is text.
        return _quote(Marked.from_tags(text))
    return quote(text)


def _shortened(text: str, head: int, tail: int) -> str:
    """Keeps up to so many characters at each end, in whole words if it has spaces."""
    if len(text) <= head + tail + 3:
        return text
    start, end = text[:head], text[len(text) - tail :]
    return f"{start.rpartition(' ')[0] or start}...{end.partition(' ')[2] or end}"


def _on_adding_a_parser(settings: RunSettings, flags: Sequence[str]) -> list[str]:
    is_named = any(flag.startswith("--config.parser=") for flag in flags)
    would_read_trees = settings.model.encoder != POOLED and settings.model.trees == "parsed"
    if settings.parser != "chain" or is_named or settings.init_from or not would_read_trees:
        return []
    return [
        "No parser was used, so the model knows how far each word is from a span, but not how it "
        "is joined to it. For English, this adds one:",
        "  pip install spacy && python -m spacy download en_core_web_lg",
        "  " + shlex.join([*_program(), *flags, "--config.parser=spacy:en_core_web_lg"]),
    ]


def _against_baseline(comparison: dict[str, Any], encoder: str, task: Task) -> list[str]:
    lines = [f"Test {comparison['score']}, with its 95% interval:"]
    width = max(len(encoder) + 2, 24)
    baseline = "TF-IDF with the spans" if task.marked_spans else "TF-IDF with characters"
    for key, name in {"model": encoder, "baseline": baseline}.items():
        if result := comparison.get(key):
            values = result["value"], *result["interval"]
            value, low, high = (shown_score(v, task.outcomes_are_proportions) for v in values)
            lines.append(f"  {name:<{width}}{value:>6}  ({low} to {high})")
    return [*lines, comparison["verdict"]] if "verdict" in comparison else lines


def _needs_a_stronger_model(comparison: dict[str, Any], settings: RunSettings) -> bool:
    has_tried = settings.transformer.tune or settings.data.unlabelled  # As a teacher, by default.
    if "p_value" not in comparison or has_tried:
        return False
    is_ahead = comparison["model"]["value"] > comparison["baseline"]["value"]
    return not (is_ahead and comparison["p_value"] < LEVEL)


def _on_untested_classes(rows: Sequence[dict[str, Any]], task: Task) -> list[str]:
    """A continued model's test often has only a few of its classes."""
    classes: dict = next((row["probabilities"] for row in rows if row.get("probabilities")), {})
    labels = (row["label"] if task.label_kind == SETS else [row["label"]] for row in rows)
    tested = {str(name) for names in labels for name in names}
    if not (untested := [repr(name) for name in classes if name not in tested]):
        return []
    named = ", ".join(untested[:_MOST_LISTED]) + (", ..." if len(untested) > _MOST_LISTED else "")
    return [
        f"The test has no row of {len(untested):,} of the {len(classes):,} classes, so its score "
        f"says nothing of {named}."
    ]


def _program() -> list[str]:
    """The `depcnn` script of a venv that is not activated is not on the PATH."""
    return (
        [sys.executable, "-m", "depcnn_jax.main"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    )


def _next_steps(
    settings: RunSettings, task: Task, workdir: Path, metrics: dict[str, Any]
) -> list[str]:
    if not settings.job.keep_weights:
        return [f"This run keeps no model. {workdir / 'report.html'} shows where it fails."]
    if not (workdir / "model").is_dir():
        return [f"The model is not in {workdir}; delete that folder to train it again."]
    model = [f"--model={workdir / 'model'}"]
    if settings.parser == "given":  # New text comes with no trees.
        trees = ENCODERS[settings.model.encoder].trees
        model.append("--parser=" + ("chain" if trees == "dependency" else "stanza:en"))
    plugins = ENCODERS.plugins.get(settings.model.encoder), TASKS.plugins.get(settings.task)
    files = (plugin.file for plugin in plugins if plugin)
    model += (f"--plugin={file}" for file in dict.fromkeys(files))
    if isinstance(task, ClassifySpans):  # Only the fitted task knows how many a text has.
        task = task.replace(**describe(workdir)["task_fields"])
    commands = suggested_commands(task, shlex.join(_program()), shlex.join(model))
    return [
        *([f"The model's id is {metrics['model_id']}."] if "model_id" in metrics else []),
        f"The model is in {workdir}, and {workdir / 'report.html'} shows where it fails. Try next:",
        *(f"  {line}" for line in commands),
    ]
