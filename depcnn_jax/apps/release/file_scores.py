"""One model's scores on a labelled file, which is streamed."""

import collections
import itertools
import logging
from collections.abc import Iterable, Iterator

from depcnn_jax.apps.predicting import is_rereadable, read_checked
from depcnn_jax.apps.release.scoring import fitted_rows, score_name, warn_of_unrecorded_rows
from depcnn_jax.inference.familiarity import DriftCheck
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout, complete, is_complete, read_examples
from depcnn_jax.tasks.base import Logits, Scores
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_CHUNK_ROWS = 1000


def evaluate_file(model: Model, path: str, layout: Layout) -> dict[str, float]:
    """Scores a model on the rows that it has not learnt, or on all if it does worse on those.

    Learnt rows usually flatter a model. But one that it learnt under a wrong label may come again
    and again with other order numbers, and leaving those out would hide the errors.

    Returns:
        The scores, the number of `examples` that they are of, and of `learnt_rows_left_out`.
        A model that abstains is scored as if it did not, and adds `answered` and `answered_error`.
    """
    task, counts = model.fitted_task, collections.Counter[bool]()  # By whether they are learnt.
    learnt = fitted_rows(model)

    def unlearnt(labelled: Iterator[Example]) -> Iterator[Example]:
        chunk_size = None if task.scores_by_query else _CHUNK_ROWS  # A query's rows may lie apart.
        while examples := list(itertools.islice(labelled, chunk_size)):
            is_learnt = learnt.has(examples, task.scores_by_query)
            counts.update(is_learnt.tolist())
            yield from itertools.compress(examples, ~is_learnt)
        if not counts[False]:
            raise UserError(
                f"the model has learnt every row of {path}, or had it as dev, so no score there "
                "would hold for new texts; give it rows that played no part in training"
            )

    first = complete(read_checked([model.parser], path, layout, task), path)
    again: Iterator[Example] = filter(is_complete, read_examples(path, layout, need_labels=True))
    if not is_rereadable(path):
        first, again = itertools.tee(first)
    drift = DriftCheck()
    scores, answers = _scores(model, unlearnt(task.read_labels(first)), drift, path)
    examples, left_out = counts[False], counts[True]
    message = "Model %s was scored on %d rows; %d more, which it has learnt, were left out"
    details: tuple[object, ...] = model.id, examples, left_out
    if left_out:
        name = score_name(task)
        whole, whole_answers = _scores(model, task.read_labels(again), DriftCheck())
        answers = max(answers, whole_answers, key=lambda each: each.get("answered_error", 0))
        if whole[name] < scores[name]:
            message = (
                "Model %s was scored on all %d rows, as leaving out the %d that it has learnt "
                "would hide errors, and raise its %s to %.4f"
            )
            details = model.id, counts.total(), left_out, name, scores[name]
            scores, examples, left_out = whole, counts.total(), 0
        else:
            message += ". With them, its %s is %.4f"
            details += name, whole[name]
    log.info(message, *details)
    warn_of_unrecorded_rows(model)
    drift.warn()
    return scores | answers | {"examples": examples, "learnt_rows_left_out": left_out}


def _scores(
    model: Model, examples: Iterable[Example], drift: DriftCheck, path: str = ""
) -> tuple[Scores, Scores]:
    """Returns the task's scores, and those of the answers if the model abstains."""
    task, (behind, ahead) = model.fitted_task, itertools.tee(examples)
    counts = collections.Counter[str]()

    def chunks() -> Iterator[tuple[list[Example], Logits]]:
        for texts, logits in model.stream_logits(example.texts for example in ahead):
            if model.familiarity:
                drift.add(model.familiarity(task, texts, logits).tolist())
            chunk = list(itertools.islice(behind, len(logits)))
            if model.abstention:
                is_answered = [r["prediction"] is not None for r in model.results(texts, logits)]
                is_wrong = ~task.is_right(chunk, logits)[is_answered]
                counts.update(rows=len(chunk), answered=len(is_wrong), wrong=int(is_wrong.sum()))
            yield chunk, logits

    scores = task.scores_in_chunks(chunks(), path)
    if not model.abstention:
        return scores, {}
    return scores, {
        "answered": counts["answered"] / counts["rows"],
        "answered_error": counts["wrong"] / max(counts["answered"], 1),
    }
