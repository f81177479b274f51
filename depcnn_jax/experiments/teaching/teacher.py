"""What the key `teacher` names: a recipe or a transformer to train, or a saved model."""

import dataclasses
from pathlib import Path

from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import load_config
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.inference import folder
from depcnn_jax.inference.model import Model
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.settings import RunSettings
from depcnn_jax.tasks.base import Task
from depcnn_jax.tasks.probabilities import ProbabilityTask
from depcnn_jax.transformer import hub
from depcnn_jax.trees.errors import UserError

_MOST_NAMED = 5


def is_saved(name: str) -> bool:
    return not (name in RECIPES or name in ENCODERS.plugins or name.startswith(hub.PREFIX))


def teacher_settings(student: RunSettings) -> RunSettings:
    """Returns the settings of the teacher's recipe, with the student's data, seed and job."""
    is_transformer = student.teacher.startswith(hub.PREFIX)
    config = load_config(f"{student.task}:{'transformer' if is_transformer else student.teacher}")
    if is_transformer:
        config.vectors = student.teacher
    elif student.parser != "chain" and not config.transformer.tune:
        config.parser = student.parser
    config.data.train = student.data.train
    config.model.symmetric = student.model.symmetric
    config.train.class_weights = student.train.class_weights
    data = dataclasses.replace(student.data, unlabelled="", refit=False)
    return dataclasses.replace(run_settings(config), data=data, seed=student.seed, job=student.job)


def saved_teacher(name: str) -> Model:
    if not name or not Path(name).expanduser().exists():
        raise UserError(
            f"{name!r} is no recipe and no folder; name a recipe such as transformer, a "
            "transformer as hf:NAME, or a saved model"
        )
    teacher = folder.load(name)
    if not teacher.learnt.is_complete:
        raise UserError(
            f"{name} has no record of the rows that it learnt, so no score could be trusted; "
            "train it again, or name its recipe"
        )
    return teacher


def check_same_labels(teacher: Model, task: Task) -> None:
    """Refuses a saved teacher that gives other labels than the training file has."""
    theirs = teacher.fitted_task
    if theirs.name != task.name:
        raise UserError(f"it is a model of {theirs.name}; name one of {task.name}, or a recipe")
    if theirs.marked_spans != task.marked_spans:
        raise UserError(f"it reads {theirs.marked_spans} spans; name one that reads the file's")
    if not isinstance(task, ProbabilityTask):
        return
    places = task.class_ids(teacher.classes)
    others = {
        "has": [name for name, place in zip(teacher.classes, places, strict=True) if place < 0],
        "lacks": [name for place, name in enumerate(task.classes) if place not in places],
    }
    if differences := [f"{verb} {_listed(names)}" for verb, names in others.items() if names]:
        raise UserError(
            f"its classes are not the training file's, as it {' and '.join(differences)}; name a "
            "model of the same classes, or a recipe"
        )


def source_of(teacher: Model) -> str:
    """Says where a teacher came from, for the notice of the model that it has taught."""
    if not teacher.preprocessor.pretrained:
        parts = " and ".join(component.name for component in teacher.components)
        lines = [f"The teacher was a model of depcnn_jax with the components {parts}."]
    else:
        notice = teacher.preprocessor.vocabulary.embedder.notice
        lines = [notice.replace("The model holds", "The teacher held", 1)]
    return "\n".join(filter(None, [*lines, teacher.teacher_source]))


def _listed(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_NAMED])) + (", ..." * (len(names) > _MOST_NAMED))
