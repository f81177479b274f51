"""From the runs of a grid to `results.json`: each cell's scores, and the tests between cells."""

import collections
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from flax import traverse_util
from jaxtyping import Float

from depcnn_jax.experiments.comparing.grid import Cell
from depcnn_jax.experiments.comparing.records import (
    Record,
    RunRecords,
    clusters,
    is_from_other_code,
    outcomes,
)
from depcnn_jax.experiments.config.loading import PLAIN, non_defaults
from depcnn_jax.experiments.reporting.presentation import presentation
from depcnn_jax.models.catalog import ENCODERS, encoder_keys
from depcnn_jax.tasks.evaluation.clusters import cluster_totals
from depcnn_jax.tasks.evaluation.significance import LEVEL, Range, difference, holm, summarize

FORMAT = 1
_OF_NETWORKS = ("vectors", "model.", "train.")
_OF_ALL = ("model.plain_spelling", "model.lowercase", "model.correct_typos", "train.class_weights")


def gather(
    cells: Sequence[Cell], stored: RunRecords, scores: Sequence[str], is_search: bool
) -> dict[str, Any]:
    """Tests each value of the first varied key against its first, with the other keys alike.

    A search only chooses, and tests nothing. With the part dev, nothing of test is passed on.
    """
    records = [list(filter(None, map(stored.record, cell.runs))) for cell in cells]
    rows = [_row(*pair, stored) for pair in zip(cells, records, strict=True)]
    for row, settings in zip(rows, _other_settings(cells), strict=True):
        row["other_settings"] = settings

    if not is_search:
        main = cells[0].runs[0].inputs.task.goals[0]
        baselines: dict[tuple[str, ...], int] = {}  # The first cell for each of the other values.
        tests: list[dict[str, Any]] = []
        for number, cell in enumerate(cells):
            baseline = baselines.setdefault(tuple(cell.values.values())[1:], number)
            if baseline == number:
                continue
            differences = {}
            for score in scores:
                pair, score_range = (records[number], records[baseline]), _range(cell, score)
                test = _difference(*pair, score, score_range, stored.part, score == main)
                differences[score] = {"against": baseline, **test}
            rows[number] |= {"difference": differences[scores[0]], "differences": differences}
            tests += differences.values()
        _judge(tests)

    return {
        "format": FORMAT,
        "score": scores[0],
        "scores": list(scores),
        "ranges": {
            score: [end if math.isfinite(end) else None for end in _range(cells[0], score)]
            for score in scores
        },
        "part": stored.part,
        "level": LEVEL,
        "best_on_dev": _best_on_dev(rows, records, scores[0]),
        "cells": rows,
    }


def _range(cell: Cell, score: str) -> Range:
    return presentation(cell.runs[0].inputs.task).score_range(score)


def _other_settings(cells: Sequence[Cell]) -> list[dict[str, Any]]:
    """Returns each cell's values of the keys that are not varied, and not the same in all."""
    by_cell = list(map(_settings_read, cells))
    by_key = collections.defaultdict(list)
    for settings in by_cell:
        for key, value in settings.items():
            by_key[key].append(str(value))
    networks = sum(cell.runs[0].inputs.settings.has_network for cell in cells)
    differing = {
        key for key, values in by_key.items() if len(set(values)) > 1 or len(values) < networks
    }
    return [
        {key: value for key, value in settings.items() if key in differing} for settings in by_cell
    ]


def _settings_read(cell: Cell) -> dict[str, Any]:
    """Leaves out the keys that are varied, and those of other encoders and learners."""
    settings = cell.runs[0].inputs.settings
    encoder_defaults = {
        k: v for k, v in encoder_keys(settings.model.encoder).items() if isinstance(v, PLAIN)
    }
    flat = encoder_defaults | traverse_util.flatten_dict(settings.to_dict(), sep=".")
    shipped = encoder_keys(*(name for name in ENCODERS if name not in ENCODERS.plugins))
    unread = {*cell.values, *shipped.keys() - encoder_defaults.keys() - {"model.max_length"}}
    unread_groups = (
        ("job.", "review.") if settings.has_network else ("job.", "review.", *_OF_NETWORKS)
    )
    read = (key for key in flat if key in _OF_ALL or not key.startswith(unread_groups))
    return json.loads(json.dumps({key: flat[key] for key in read if key not in unread}))


def _row(cell: Cell, records: Sequence[Record], stored: RunRecords) -> dict[str, Any]:
    part = stored.part
    parts = list(dict.fromkeys(["dev", part]))
    shown = [
        "run",
        "seed",
        "fold",
        "epoch",
        "setting",
        "warning",
        "parameters",
        "curves",
        "provenance",
        *parts,
    ]
    row: dict[str, Any] = {
        "values": cell.values,
        "config": non_defaults(cell.config, "job.", "review."),
        "planned": len(cell.runs),
        "runs": [{key: record[key] for key in shown if key in record} for record in records],
        "from_other_code": sum(map(is_from_other_code, records)),
        "failures": {run.name: cause for run in cell.runs if (cause := stored.failure(run))},
    }
    for name in parts:
        scores = collections.Counter(score for record in records for score in record[name])
        row[name] = {
            score: summarize(_by_unit(records, name, score), _range(cell, score))
            for score, count in scores.items()
            if count == len(records)
        }
    if part == "test" and len({record["examples"]["test"] for record in records}) == 1:
        bands = np.array([record["by_length"] for record in records]).mean(0).tolist()
        row["by_length"] = [{"words": [int(a), int(b)], "accuracy": mean} for a, b, mean in bands]
    return row


def _by_fold(records: Sequence[Record]) -> list[list[Record]]:
    folds = collections.defaultdict(list)
    for record in records:
        folds[record["fold"]].append(record)
    return list(folds.values())


def _by_unit(records: Sequence[Record], part: str, score: str) -> list[float]:
    """Gives each seed's value, or with folds each fold's mean, since its seeds share their rows."""
    folds = [[record[part][score] for record in fold] for fold in _by_fold(records)]
    return folds[0] if len(folds) == 1 else [float(np.mean(fold)) for fold in folds]


def _difference(
    ours: Sequence[Record],
    theirs: Sequence[Record],
    score: str,
    score_range: Range,
    part: str,
    by_example: bool,
) -> dict[str, Any]:
    def pairing_key(record: Record) -> tuple:
        return record["seed"], record["fold"], record["examples"][part]

    others = {pairing_key(record): record for record in theirs}
    paired = [
        record | {"other": others[pairing_key(record)]}
        for record in ours
        if pairing_key(record) in others
    ]
    if not paired:
        return {"p": None, "verdict": "no runs to pair" if ours and theirs else "not run"}

    def gains_by_text(fold: Sequence[Record]) -> Float[np.ndarray, "seeds texts"]:
        ids = max(
            (clusters(r, part) for record in fold for r in (record, record["other"])), key=len
        )
        by_seed = (outcomes(record, part) - outcomes(record["other"], part) for record in fold)
        return np.array([cluster_totals(by_row, ids) for by_row in by_seed])

    folds = list(map(gains_by_text, _by_fold(paired)))
    gains = folds[0] if len(folds) == 1 else np.hstack([fold.mean(0) for fold in folds])[None]
    return difference(
        _by_unit(paired, part, score),
        _by_unit([record["other"] for record in paired], part, score),
        gains if by_example else None,
        score_range,
    )


def _judge(differences: Sequence[dict[str, Any]]) -> None:
    # Tests that are still to come count too, so that a verdict does not soften as they do.
    adjusted = holm([1.0 if test["p"] is None else test["p"] for test in differences])
    for test, p_value in zip(differences, adjusted, strict=True):
        if "verdict" in test:
            continue
        if not math.isfinite(test["mean"]):
            test["verdict"] = "not a number"
        elif test["p"] is None:
            test["verdict"] = "too few runs" if test["pairs"] < 2 else "no spread to test"
        else:
            side = "better" if test["mean"] > 0 else "worse"
            test |= {"p_holm": p_value, "verdict": side if p_value < LEVEL else "could be chance"}


def _best_on_dev(
    rows: Sequence[dict[str, Any]], records: Sequence[Sequence[Record]], score: str
) -> int | None:
    """Picks among the finished cells, if there are several and all had the same dev examples."""
    finished = [number for number, row in enumerate(rows) if len(row["runs"]) == row["planned"]]
    examples = {frozenset(record["examples"]["dev"] for record in records[n]) for n in finished}
    if len(finished) < 2 or len(examples) > 1:
        return None
    means = {number: rows[number]["dev"][score]["mean"] for number in finished}
    return max((n for n in means if not math.isnan(means[n])), key=means.__getitem__, default=None)
