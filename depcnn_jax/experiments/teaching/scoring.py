"""The model without the pool, the teacher and the student, measured on the same rows."""

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.experiments.fitting.part import Part
from depcnn_jax.experiments.teaching.teach import Lesson
from depcnn_jax.inference import folder
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.text.chunks import chunks
from depcnn_jax.trees.tree import as_string


def stage_outcomes(lesson: Lesson, test: Part) -> list[dict[str, float]]:
    """Returns each test row's score under each of the models."""
    if not test.examples:
        return []
    outcomes = [
        model.fitted_task.outcomes(test.examples, model.logits(test.read_by(model).texts))
        for model in lesson.models.values()
    ]
    rows = zip(*outcomes, strict=True)
    return [dict(zip(lesson.models, map(float, row), strict=True)) for row in rows]


def costs(lesson: Lesson, examples: Sequence[Example]) -> dict[str, dict[str, Any]]:
    """Returns the size of each model's folder, and its speed on one chunk of the examples."""
    chunk = next(chunks([e.texts for e in examples], lambda texts: "".join(map(as_string, texts))))
    return {
        name: {"megabytes": _megabytes(model), "rows_per_second": _speed(model, chunk)}
        for name, model in lesson.models.items()
    }


def _megabytes(model: Model) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder.save(model, Path(scratch, "model"))
        return sum(path.stat().st_size for path in Path(scratch).rglob("*") if path.is_file()) / 1e6


def _speed(model: Model, texts: Sequence[Any]) -> float:
    """Times the second of two predictions, since the first may compile."""
    for _ in range(2):
        start = time.perf_counter()
        for read, logits in model.stream_logits(texts):
            model.results(read, logits)
    return len(texts) / (time.perf_counter() - start)
