"""`evaluate`: one model's scores, or the gate between a new model and an old one."""

import dataclasses
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

from depcnn_jax.apps.predicting import layout_for
from depcnn_jax.apps.release.changes import changed_rows
from depcnn_jax.apps.release.file_scores import evaluate_file
from depcnn_jax.apps.release.gate import MARGIN, R2_MARGIN, Gate, on_one_scale
from depcnn_jax.apps.release.scoring import (
    fitted_rows,
    labelled_rows,
    learnt_rows,
    score_rows,
)
from depcnn_jax.experiments.reporting.pages import render
from depcnn_jax.inference.folder import as_model
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.files import outputs, sheets
from depcnn_jax.inputs.text.marks import unmarked
from depcnn_jax.inputs.text.normalize import normalize
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.regress import Regress
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_ROWS_ON_THE_PAGE = 1000


def evaluate(
    model: Model | str | os.PathLike,
    input: str | os.PathLike,
    *,
    against: Model | str | os.PathLike | None = None,
    margin: float | None = None,
    output: str | os.PathLike | None = None,
    output_format: str = "",
    accept_class: str | Sequence[str] = (),
    **reading: str,
) -> dict[str, Any]:
    """Scores a model on a labelled file, or compares two. Learnt rows never flatter a model.

    Args:
        model: A model, or its folder.
        input: The labelled file.
        against: An older model, which the first is to replace.
        margin: How much lower the new model's score may be. The default is 0.02, and for R2 0.05.
        output: A page of the comparison, or a sheet of the rows that were fixed or broken.
        output_format: `html`, `csv`, `tsv`, `xlsx` or `jsonl`, if the extension does not tell.
        accept_class: Classes that the new model may lack, or be worse on.
        reading: The command line's reading and column flags, as in `label_column="intent"`.

    Returns:
        What the command prints. With `against`, `passed` tells whether the new model is shown to
        be no worse than the margin allows, and has neither lost a class nor got worse on one.
    """
    path, parser = os.fspath(input), reading.pop("parser", None)
    if against is None:
        if margin is not None or output is not None or output_format or accept_class:
            raise UserError(
                "--margin, --accept_class and --output are for two models; name the old with "
                "--against"
            )
        model = as_model(model, parser)
        return evaluate_file(model, path, layout_for(model, reading))

    if output == "-":
        raise UserError("the verdict goes to standard output; name a file with --output")
    target, form = sheets.check_output(output, [path], ("html", *sheets.FORMATS), output_format)
    models = as_model(model, parser), as_model(against, parser)
    _check_comparable(*(model.fitted_task for model in models))
    task = models[0].fitted_task
    accepted = [accept_class] if isinstance(accept_class, str) else accept_class
    gate = Gate(_checked_margin(margin, task), list(map(normalize, accepted)))
    reader = max(models, key=lambda model: model.fitted_task.marked_spans)
    rows = labelled_rows(models, path, layout_for(reader, reading))
    # Against a model of spans, one of whole texts reads the same rows without their marks.
    own_rows = [
        _without_marks(rows)
        if model.fitted_task.marked_spans < reader.fitted_task.marked_spans
        else rows
        for model in models
    ]
    has_learnt = learnt_rows(own_rows, [*map(fitted_rows, models)], task)
    unrated = [model.replace(familiarity=None) for model in models]  # No decision rests on it.
    new, old = on_one_scale(*map(score_rows, unrated, own_rows))

    result, is_scored = gate.judge(new, old, *has_learnt)
    result |= {"examples": int(is_scored.sum()), "learnt_rows_left_out": int((~is_scored).sum())}
    for side, each, scored in zip(("new", "old"), models, (new, old), strict=True):
        _, examples, logits, _ = scored.where(is_scored)
        scores = scored.task.scores_in_chunks([(examples, logits)], f"{path}, for the {side} model")
        result[side] = {"model_id": each.id, **scores}
    changes = changed_rows(rows, new, old, is_scored)
    result |= {f"{change}_rows": _numbers(sheet) for change, sheet in changes.items()}
    if left_out := result["learnt_rows_left_out"]:
        log.info("%s: left out %d rows that have been learnt", path, left_out)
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


def _check_comparable(new: Task, old: Task) -> None:
    def kind(task: Task) -> tuple:
        return task.roles, task.label_kind, type(task).goals[0]

    if kind(new) != kind(old):
        raise UserError(
            f"the model has the task {new.name}, and that of --against has {old.name}; "
            "compare two models of one task"
        )
    if new.marked_spans and old.marked_spans not in (0, new.marked_spans):
        raise UserError(
            "one model reads one marked span, and the other two; compare two models of one task"
        )


def _without_marks(rows: Sequence[sheets.SheetRow]) -> list[sheets.SheetRow]:
    return [
        sheets.SheetRow(number, dataclasses.replace(example, texts=(unmarked(example.text),)))
        for number, example in rows
    ]


def _checked_margin(margin: float | None, task: Task) -> float:
    if margin is None:
        return R2_MARGIN if isinstance(task, Regress) else MARGIN
    if not 0 <= margin < (1 if task.label_kind else math.inf):  # A user's score may have any scale.
        raise UserError(f"margin is {margin}; give it from 0 to below 1, as in 0.02 for two points")
    return margin


def _numbers(sheet: sheets.Sheet) -> list[int]:
    return [values[sheet.added.index("row")] for _, values in sheet.rows]
