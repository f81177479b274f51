"""A trained text model that runs on ONNX Runtime. Its README says what it is.

Threads may share it, and a process may fork once it is imported.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from depcnn_jax.inference.predictor import Ranked, ResultOptions
from depcnn_jax.inference.runtime.loading import load
from depcnn_jax.inference.runtime.parsers import as_text
from depcnn_jax.inputs.parsers.base import check_collection
from depcnn_jax.tasks.decoding import Result
from depcnn_jax.trees.errors import UserError
from depcnn_jax.trees.tree import Tree

__all__ = ["Tree", "UserError", "classes", "id", "predict", "rank", "stream", "task", "threshold"]

_model = load(Path(__file__).absolute().with_name("model"))

task, classes, threshold, id = _model.task, _model.classes, _model.threshold, _model.id


def predict(
    texts: Iterable[Any],
    min_confidence: float = 0.0,
    *,
    min_familiarity: float = 0.0,
    top: int | None = None,
    tree_stats: bool = False,
    model_id: bool = False,
    terms: Iterable[str] | None = None,
) -> list[Result]:
    options = ResultOptions(min_confidence, min_familiarity, top, tree_stats, model_id, terms)
    return _model.predict(texts, **options._asdict())


predict.__doc__ = _model.predict.__doc__


def stream(texts: Iterable[Any], **options: Any) -> Iterator[Result]:
    """Yields what `predict` returns, in constant memory however many texts there are."""
    _model.check(chosen := ResultOptions(**options))
    return _model.stream(_model.examples(texts), chosen)


def rank(query: Any, candidates: Iterable[Any]) -> list[Ranked]:
    """Sorts candidates for a query, best first, with a model of `rank` or `duplicates`."""
    check_collection(candidates, "candidate")
    return _model.rank(as_text(query), map(as_text, candidates))
