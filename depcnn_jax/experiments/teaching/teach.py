"""A run with a pool, in order: the teacher, its labels, the model without them, and the student."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from depcnn_jax.experiments.fitting.fit import fit_model
from depcnn_jax.experiments.fitting.fitted import Fitted
from depcnn_jax.experiments.fitting.networks import TrainingFailed
from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.teaching.inputs import PoolInputs
from depcnn_jax.experiments.teaching.labelling import Labels, label_pool, weighted
from depcnn_jax.experiments.teaching.stages import STUDENT, TEACHER, WITHOUT_POOL, Stages
from depcnn_jax.experiments.teaching.teacher import source_of, teacher_settings
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.fingerprints import LearntRows
from depcnn_jax.inputs.splits import Splits, clusters
from depcnn_jax.settings import RunSettings
from depcnn_jax.support import hosts
from depcnn_jax.tasks.evaluation import significance
from depcnn_jax.tasks.evaluation.clusters import cluster_totals
from depcnn_jax.training.progress import Checkpointer
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

# Two-sided. A student that is as good is thrown away one time in ten at most, and a better one
# hardly ever, however few rows dev has.
_HARM_LEVEL = 0.2
# On a small dev part hardly any loss is significant, so losing this share of it is harm too.
_GREAT_LOSS = 0.1


class Lesson(NamedTuple):
    """What came of a pool.

    Attributes:
        kept: The student, or the model without the pool if that did harm.
        models: Each stage's. Only the first process is sure to have them all.
        facts: What `metrics.json` says of the pool and of dev's verdict.
    """

    kept: Fitted
    models: dict[str, Model]
    facts: dict[str, Any]


def teach(
    inputs: PoolInputs,
    splits: Splits,
    train: Part,
    dev: Part,
    stages: Stages,
    checkpointers: Sequence[Checkpointer] = (),
) -> Lesson:
    """Trains the settings' model with and without the pool, and keeps the one that dev allows.

    The teacher never learns dev, so that dev's true labels can make every choice of the student's.

    Args:
        splits: The labelled rows, of which `train` and `dev` are the encoded parts.
        checkpointers: The student's.
    """
    pool = inputs.new_rows([*splits.dev, *inputs.splits().test, *inputs.whole.test])
    log.info("Stage 1 of 4: the teacher, %s", inputs.settings.teacher)
    if not inputs.saved_teacher:
        settings = teacher_settings(inputs.settings)
        stages.complete(TEACHER, settings, lambda *how: _fit_teacher(inputs, splits, *how))
    trained = stages.fitted(TEACHER)
    teacher = trained.model if trained else inputs.saved_teacher

    def label() -> Labels:
        assert teacher
        return label_pool(teacher, inputs.task, pool, splits.train, splits.dev) if pool else []

    log.info("Stage 2 of 4: the teacher's labels for %s rows", f"{len(pool):,}")
    taught = [
        dataclasses.replace(pool[place], label=name, by_teacher=True)
        for place, name in hosts.on_first(stages.remembered)("labels", label)
    ]

    log.info("Stage 3 of 4: the model without the pool")
    stages.complete(WITHOUT_POOL, inputs.settings, lambda _, c: fit_model(inputs, train, dev, c))
    fits = {WITHOUT_POOL: stages.fitted(WITHOUT_POOL)}

    log.info("Stage 4 of 4: the student, with %s rows of the pool", f"{len(taught):,}")
    with hosts.together():
        *labelled, taught = weighted(inputs.task, splits.train, splits.dev, taught)
        larger, heavier_dev, _ = inputs.encode(Splits(labelled[0], labelled[1], []), taught)
    student = fit_model(inputs, larger, heavier_dev, checkpointers)
    if teacher:
        student = student._replace(model=_as_taught_by(student.model, teacher))
    fits[STUDENT] = student

    verdict = hosts.on_first(dev_verdict)(fits[WITHOUT_POOL], student, splits.dev)
    if not taught:
        verdict["kept"] = WITHOUT_POOL
    if verdict["kept"] == WITHOUT_POOL:
        log.warning("The pool did not help on dev, so the model without it is kept")
    counts = {"rows": inputs.pool.rows, "is_sample": inputs.pool.is_sample}
    counts |= {"distinct": len(inputs.pool.examples), "new": len(pool), "learnt": len(taught)}
    models = {name: fit.model for name, fit in fits.items() if fit}
    models |= {TEACHER: teacher} if teacher else {}
    return Lesson(fits[verdict["kept"]] or student, models, counts | verdict)


def dev_verdict(plain: Fitted | None, student: Fitted, dev: Sequence[Example]) -> dict[str, Any]:
    """Keeps the student, unless on dev it is far worse, or worse than chance would explain."""
    assert plain
    task, groups = student.model.fitted_task, clusters(dev).tolist()
    without, taught = (f.model.fitted_task.outcomes(dev, f.dev_logits) for f in (plain, student))
    totals = [cluster_totals(outcomes, groups).tolist() for outcomes in (without, taught)]
    test = significance.sign_test if task.outcomes_are_proportions else significance.t_test
    scores = {WITHOUT_POOL: float(np.mean(without)), STUDENT: float(np.mean(taught))}
    rows_lost = np.sum(without) - np.sum(taught)
    is_significant = rows_lost > 0 and len(totals[0]) > 1 and test(*totals) < _HARM_LEVEL
    did_harm = is_significant or rows_lost > max(_GREAT_LOSS * len(dev), 1)
    return {"kept": WITHOUT_POOL if did_harm else STUDENT, "dev": scores}


def _fit_teacher(
    inputs: PoolInputs, splits: Splits, settings: RunSettings, checkpointers: Sequence[Checkpointer]
) -> Fitted:
    with hosts.together():
        theirs = inputs.teacher_inputs(settings)
        theirs.given = splits._replace(test=[])  # No learner learns a dev part that is given.
        train, dev, _ = theirs.encode(theirs.given)
    try:
        fitted = fit_model(theirs, train, dev, checkpointers)
    except TrainingFailed as failure:  # Its model must not be saved as the run's.
        raise UserError(f"the teacher: {failure}") from None
    dev_rows = LearntRows().extended(splits.dev)
    return fitted._replace(model=fitted.model.replace(held_out=dev_rows, dev_rows=dev_rows))


def _as_taught_by(student: Model, teacher: Model) -> Model:
    """What the teacher learnt or was chosen on reaches the student, and may not score it either."""
    return student.replace(
        learnt=LearntRows(np.union1d(student.learnt.hashes, teacher.learnt.hashes)),
        held_out=teacher.dev_rows,
        dev_rows=teacher.dev_rows,
        teacher_source=source_of(teacher),
    )
