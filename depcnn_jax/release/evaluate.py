"""`evaluate`: one model's scores, or the gate between a new model and an old one."""

import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from depcnn_jax.data.splits import copy_groups
from depcnn_jax.evaluation.noninferiority import Gains, f1_bound, jackknife, r2_gains
from depcnn_jax.files import outputs, sheets
from depcnn_jax.inference.files import layout_for
from depcnn_jax.inference.folder import as_model
from depcnn_jax.inference.model import Model
from depcnn_jax.release.changes import changed_rows, worse_classes
from depcnn_jax.release.file_scores import evaluate_file
from depcnn_jax.release.scoring import Scored, score_name, score_rows, unlearnt_rows
from depcnn_jax.reporting.pages import render
from depcnn_jax.support.errors import UserError
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.multilabel import MultiLabel
from depcnn_jax.tasks.regress import Regress

log = logging.getLogger(__name__)

MARGIN = 0.02
R2_MARGIN = 0.05  # Squared errors vary so much that two points would take thousands of rows.
_ROWS_ON_THE_PAGE = 1000


def evaluate(
    model: Model | str | os.PathLike,
    input: str | os.PathLike,
    *,
    against: Model | str | os.PathLike | None = None,
    margin: float | None = None,
    output: str | os.PathLike | None = None,
    output_format: str = "",
    **reading: str,
) -> dict[str, Any]:
    """Scores a model on the rows of a labelled file that it has not learnt, or compares two.

    Args:
        model: A model, or its folder.
        input: The labelled file.
        against: An older model. Both are then scored on the rows that neither has learnt.
        margin: How much lower the new model's score may be. The default is 0.02, and for R2 0.05.
        output: A page of the comparison, or a sheet of the rows that were fixed or broken.
        output_format: `html`, `csv`, `tsv`, `xlsx` or `jsonl`, if the extension does not tell.
        reading: The command line's reading and column flags, as in `label_column="intent"`.

    Returns:
        What the command prints. With `against`, `passed` tells whether the new model is shown to
        be no worse than the margin allows.
    """
    path, parser = os.fspath(input), reading.pop("parser", None)
    if against is None:
        if margin is not None or output is not None or output_format:
            raise UserError("--margin and --output are for two models; name the old with --against")
        model = as_model(model, parser)
        return evaluate_file(model, path, layout_for(model, reading))

    if output == "-":
        raise UserError("the verdict goes to standard output; name a file with --output")
    target, form = sheets.check_output(output, [path], ("html", *sheets.FORMATS), output_format)
    models = as_model(model, parser), as_model(against, parser)
    _check_comparable(*(model.fitted_task for model in models))
    margin = _checked_margin(margin, models[0].fitted_task)
    rows, left_out = unlearnt_rows(models, path, layout_for(models[0], reading))
    new, old = (score_rows(model, rows) for model in models)

    changes = changed_rows(rows, new, old)
    result = _decision(gains_of(new, old), score_name(new.task), margin, len(rows))
    result |= {"examples": len(rows), "learnt_rows_left_out": left_out}
    for side, each, scored in zip(("new", "old"), models, (new, old), strict=True):
        scores = scored.task.scores_in_chunks(
            [(scored.examples, scored.logits)], f"{path}, for the {side} model"
        )
        result[side] = {"model_id": each.id, **scores}
    result |= {
        "added_classes": _classes_only_in(new.task, old.task),
        "dropped_classes": _classes_only_in(old.task, new.task),
        "worse_classes": worse_classes(new, old),
        **{f"{change}_rows": _numbers(sheet) for change, sheet in changes.items()},
    }
    log.info("%s", result["summary"])
    log.info(
        "Rows fixed: %d. Rows broken: %d", *(len(changes[k].rows) for k in ("fixed", "broken"))
    )

    if form == "html":
        unrecorded = [model.id for model in models if not model.learnt.is_complete]
        values = {"changes": changes, "most": _ROWS_ON_THE_PAGE, "unrecorded": unrecorded}
        with outputs.open_output(target) as file:
            file.write(render("gate.html", result=result, **values))
    elif form:
        broken, fixed = changes["broken"], changes["fixed"]
        broken._replace(rows=[*broken.rows, *fixed.rows]).write(target, form)
    return result


def gains_of(new: Scored, old: Scored) -> Gains:
    """Returns the new model's gains in the gated score. Copies of a text are one unit."""
    groups = copy_groups(new.examples)
    if isinstance(new.task, Regress) and isinstance(old.task, Regress):
        labels = np.array([example.label for example in new.examples])
        if not np.ptp(labels):
            source = new.examples[0].source
            raise UserError(f"{source}: every new row has the same label; add rows with others")
        predictions = new.task.predictions(new.logits), old.task.predictions(old.logits)
        return r2_gains(*predictions, labels).grouped(groups)

    ours, theirs = (np.array(s.task.outcomes(s.examples, s.logits), float) for s in (new, old))
    if not (len(ours) and len(theirs)):  # A user's own task need not have them.
        ours, theirs = _jackknifed(new, groups), _jackknifed(old, groups)
        return Gains.of(ours, theirs, least_bound=len(ours) / (groups.max() + 1))
    gains = Gains.of(ours, theirs, _f1_bound(new, old) if isinstance(new.task, MultiLabel) else 1.0)
    return gains.grouped(groups) if len(ours) == len(groups) else gains  # Or they are by query.


def _f1_bound(new: Scored, old: Scored) -> float:
    predictions = (s.task.scored_predictions(s.examples, s.logits) for s in (new, old))
    predicted = [len(names or ()) for sets in predictions for names in sets]
    return f1_bound(np.array(predicted), np.array([len(e.label) for e in new.examples]))


def _jackknifed(scored: Scored, groups: np.ndarray) -> np.ndarray:
    task, examples, logits, _ = scored

    def score(kept: np.ndarray) -> float:
        return task.scores([examples[row] for row in kept], logits[kept])[task.goals[0]]

    return jackknife(score, groups)


def _check_comparable(new: Task, old: Task) -> None:
    def kind(task: Task) -> tuple:
        return task.roles, task.label_kind, score_name(task)

    if kind(new) != kind(old):
        raise UserError(
            f"the model has the task {new.name}, and that of --against has {old.name}; "
            "compare two models of one task"
        )


def _checked_margin(margin: float | None, task: Task) -> float:
    if margin is None:
        return R2_MARGIN if isinstance(task, Regress) else MARGIN
    if not 0 <= margin < (1 if task.label_kind else math.inf):  # A user's score may have any scale.
        raise UserError(f"margin is {margin}; give it from 0 to below 1, as in 0.02 for two points")
    return margin


def _decision(gains: Gains, score: str, margin: float, rows: int) -> dict[str, Any]:
    low, high = gains.interval()
    verdict = "pass" if low > -margin else "worse" if high < -margin else "undecided"
    summary = (
        f"The new model's {score} differs from the old one's by {gains.mean:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f}). "
    )
    needed = None
    if verdict == "pass":
        summary += f"It passes, as it is shown to be no worse by more than {margin:g}."
    elif verdict == "worse":
        summary += f"It fails, as it is worse by more than {margin:g}."
    else:
        summary += "It is worse, and it fails" if high < 0 else "It fails"
        summary += (
            f", as {rows:,} rows are too few to decide whether it loses more than {margin:g}."
        )
        if units := gains.units_to_decide(margin):
            needed = math.ceil(units * rows / len(gains.values))
            summary += f" If this difference is the true one, about {needed:,} rows would decide."
    return {
        "passed": verdict == "pass",
        "verdict": verdict,
        "summary": summary,
        "score": score,
        "difference": gains.mean,
        "interval": [low, high],
        "margin": margin,
        "rows_needed": needed,
    }


def _classes_only_in(task: Task, other: Task) -> list[str]:
    classes: Sequence[str] = getattr(task, "classes", ())
    if not hasattr(other, "class_ids"):
        return []
    return [name for name, n in zip(classes, other.class_ids(classes), strict=True) if n < 0]


def _numbers(sheet: sheets.Sheet) -> list[int]:
    return [values[sheet.added.index("row")] for _, values in sheet.rows]
