"""One model's scores on a labelled file, which is streamed."""

import collections
import itertools
import logging
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO, NamedTuple

import numpy as np
from jaxtyping import Bool

from depcnn_jax.apps.reading import checked_examples, is_rereadable
from depcnn_jax.apps.release.scoring import fitted_rows, score_name, warn_of_unrecorded_rows
from depcnn_jax.inference.familiarity import DriftCheck
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.example import Example
from depcnn_jax.inputs.files.reader import Layout, complete, is_complete, read_examples
from depcnn_jax.tasks.base import Logits, Scores
from depcnn_jax.tasks.checks import with_a_known_label
from depcnn_jax.trees.errors import UserError

log = logging.getLogger(__name__)

_CHUNK_ROWS = 1000
_MOST_BYTES_IN_MEMORY = 2**25  # Further logits go to disk, as a file may have any number of rows.


class _Chunk(NamedTuple):
    examples: list[Example]
    logits: Logits
    is_answered: Bool[np.ndarray, " examples"]


def evaluate_file(model: Model, path: str, layout: Layout) -> dict[str, float]:
    """Scores a model on the rows that it has not learnt, or on all if it does worse on those.

    Learnt rows usually flatter a model. But one that it learnt under a wrong label may come again
    and again with other order numbers, and leaving those out would hide the errors.

    Returns:
        The scores, the number of `examples` that they are of, and of `learnt_rows_left_out`.
        A model that abstains is scored as if it did not, and adds `answered` and `answered_error`.
    """
    task, counts = model.fitted_task, collections.Counter[bool]()  # By whether they are learnt.
    drift = DriftCheck()

    def unlearnt(labelled: Iterator[Example], kept: IO[bytes]) -> Iterator[_Chunk]:
        """Also keeps what the model makes of every row, so that none is predicted twice."""
        behind, ahead = itertools.tee(_marked_if_learnt(model, labelled))
        for texts, logits in model.stream_logits(example.texts for example, _ in ahead):
            examples, marks = zip(*itertools.islice(behind, len(logits)), strict=True)
            counts.update(marks)
            is_new, is_answered = ~np.array(marks), np.ones(len(logits), bool)
            if model.familiarity:
                drift.add(model.familiarity(task, texts, logits)[is_new].tolist())
            if model.abstention:
                is_answered[:] = [r["prediction"] is not None for r in model.results(texts, logits)]
            np.save(kept, logits)
            np.save(kept, is_answered)
            if new := list(itertools.compress(examples, is_new)):
                yield _Chunk(new, logits[is_new], is_answered[is_new])
        if not counts[False]:
            raise UserError(
                f"the model has learnt every row of {path}, or had it as dev, so no score there "
                "would hold for new texts; give it rows that played no part in training"
            )

    first, again = _read_twice(model, path, layout)
    with tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY) as kept:
        scores, answers = _scores(model, unlearnt(task.read_labels(first), kept), path)
        if counts[True]:
            whole, whole_answers = _scores(model, _replayed(task.read_labels(again), kept))
    examples, left_out = counts[False], counts[True]
    message = "Model %s was scored on %d rows; %d more, which it has learnt, were left out"
    details: tuple[object, ...] = model.id, examples, left_out
    if left_out:
        name = score_name(task)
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


def _read_twice(
    model: Model, path: str, layout: Layout
) -> tuple[Iterator[Example], Iterator[Example]]:
    """Returns two streams of the labelled rows. Only the first reports those that it skips."""
    task = model.fitted_task

    def checked() -> Iterator[Example]:
        examples = checked_examples([model.parser], path, layout, need_labels=True)
        return with_a_known_label(task, examples)

    if not is_rereadable(path):
        first, again = itertools.tee(complete(checked(), path))
        return first, again
    for _ in task.read_labels(checked()):  # A fault in the last row is found before the slow work.
        pass
    rows = read_examples(path, layout, need_labels=True)
    return complete(checked(), path), filter(is_complete, rows)


def _marked_if_learnt(model: Model, rows: Iterator[Example]) -> Iterator[tuple[Example, bool]]:
    learnt, by_query = fitted_rows(model), model.fitted_task.scores_by_query
    chunk_size = None if by_query else _CHUNK_ROWS  # A query's rows may lie apart.
    while examples := list(itertools.islice(rows, chunk_size)):
        yield from zip(examples, learnt.has(examples, by_query).tolist(), strict=True)


def _replayed(examples: Iterator[Example], kept: IO[bytes]) -> Iterator[_Chunk]:
    end = kept.tell()
    kept.seek(0)
    while kept.tell() < end:
        logits, is_answered = np.load(kept), np.load(kept)
        yield _Chunk(list(itertools.islice(examples, len(logits))), logits, is_answered)


def _scores(model: Model, chunks: Iterable[_Chunk], path: str = "") -> tuple[Scores, Scores]:
    """Returns the task's scores, and those of the answers if the model abstains."""
    task, counts = model.fitted_task, collections.Counter[str]()

    def counted() -> Iterator[tuple[list[Example], Logits]]:
        for examples, logits, is_answered in chunks:
            if model.abstention:
                is_wrong = ~task.is_right(examples, logits)[is_answered]
                counts.update(rows=len(examples), answered=len(is_wrong), wrong=int(is_wrong.sum()))
            yield examples, logits

    scores = task.scores_in_chunks(counted(), path)
    if not model.abstention:
        return scores, {}
    return scores, {
        "answered": counts["answered"] / counts["rows"],
        "answered_error": counts["wrong"] / max(counts["answered"], 1),
    }
