"""Runs a grid, and writes its results."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.experiments.comparing import statistics
from depcnn_jax.experiments.comparing.grid import Cell, describe, plan
from depcnn_jax.experiments.comparing.records import PlannedRun, RunRecords, is_from_other_code
from depcnn_jax.experiments.comparing.search import Search
from depcnn_jax.experiments.jobs.provenance import SOURCE, versions
from depcnn_jax.experiments.reporting import comparison, figures, pages
from depcnn_jax.experiments.run import complete_run, with_networks_trained
from depcnn_jax.support.errors import brief
from depcnn_jax.support.storage import check_writable, write_json, write_text
from depcnn_jax.trees.errors import UserError, check_choice

log = logging.getLogger(__name__)


def compare(
    config: str,
    vary: Mapping[str, Sequence[Any]],
    workdir: str | os.PathLike,
    *,
    seeds: int | None = None,
    changes: Mapping[str, Any] | None = None,
    score: str = "",
    part: str = "test",
    shard: tuple[int, int] = (0, 1),
    report_only: bool = False,
    trials: int = 0,
    search_seed: int = 0,
) -> dict[str, Any]:
    """Runs every combination of some values over seeds and folds, and tests the differences.

    Runs that the workdir already has are reused. One that fails is listed in its cell's
    `failures`, and the others go on.

    Args:
        config: A name for `load_config`, or "" if `vary` has the key `config`.
        vary: The values of `recipe`, `config` or any config keys. Those of the first key are each
            tested against its first value.
        workdir: Takes the runs, `results.json`, `runs.csv`, the tables and the figures.
        seeds: Their number, from the config's `seed` up. The default is 5, or 1 with folds or
            `trials`.
        changes: Config keys to set in every run.
        score: One or more that `train.goal` could name, with commas between them. The first picks
            the best on dev. The default is the task's main score.
        part: With `dev`, no run is scored on test, for choosing among settings.
        shard: `(i, n)` does every nth run from the ith, as one task of a job array.
        report_only: Checks the grid and reports on its finished runs, and trains nothing.
        trials: Tries this many random combinations in place of all, on dev alone. A value may then
            be a range: "log(1e-4,1e-2)", "uniform(0,0.5)" or "integer(1,4)".
        search_seed: Fixes those combinations. More trials go on from the same ones.

    Returns:
        What it writes to `results.json`.
    """
    check_choice("part", part, ("test", "dev"))
    if not 0 <= shard[0] < shard[1]:
        raise UserError(f"there is no shard {shard[0]} of {shard[1]}; number them from 0")
    if trials:
        part = "dev"
    scores = list(dict.fromkeys(filter(None, map(str.strip, score.split(",")))))
    records = RunRecords(Path(workdir).expanduser(), part)
    check_writable(records.folder, "--workdir")
    search = Search(trials, search_seed)
    cells = plan(config, vary, changes or {}, seeds, scores, search, records)
    scores = scores or [cells[0].runs[0].inputs.task.goals[0]]
    runs = [(cell, run) for cell in cells for run in cell.runs]
    records.update(run for _, run in runs)

    finished = filter(None, (records.record(run) for _, run in runs))
    if stale := sum(map(is_from_other_code, finished)):
        log.warning(
            "Reusing %d runs that other code of depcnn_jax made; a new workdir repeats them",
            stale,
        )
    in_shard = [] if report_only else runs[shard[0] :: shard[1]]
    left = [(n, cell, run) for n, (cell, run) in enumerate(in_shard, 1) if not records.record(run)]
    try:
        ready = with_networks_trained([records.located(run) for _, _, run in left])
        for _, (number, cell, run) in zip(ready, left, strict=True):
            if not records.record(run):  # Cells may share a run.
                log.info(
                    "Run %d of %d: %s (%s)", number, len(in_shard), describe(cell.values), run.name
                )
                _attempt(run, records)
    finally:  # A job that is stopped still shows what it has.
        results = _report(cells, records, scores, is_search=trials > 0)
    return results


def _attempt(run: PlannedRun, records: RunRecords) -> None:
    records.note_failure(run, None)
    try:
        complete_run(records.located(run), records.part)
    except Exception as error:
        is_plain = isinstance(error, UserError)
        cause = str(error) if is_plain else f"{type(error).__name__}: {brief(error)}"
        log.error("That run failed: %s", cause, exc_info=not is_plain)
        records.note_failure(run, cause)


def _report(
    cells: Sequence[Cell], records: RunRecords, scores: Sequence[str], is_search: bool
) -> dict[str, Any]:
    runs = [run for cell in cells for run in cell.runs]
    folder = records.folder

    def run_statuses() -> list[tuple[bool, str | None]]:
        records.update(runs)
        return [(bool(records.record(run)), records.failure(run)) for run in runs]

    while True:
        reported = run_statuses()
        results = statistics.gather(cells, records, scores, is_search)
        results |= {"source": SOURCE, "versions": versions()}
        write_json(folder / "results.json", results)
        write_text(folder / "table.md", comparison.markdown(results))
        write_text(folder / "table.tex", comparison.latex(results))
        write_text(folder / "runs.csv", comparison.tidy_csv(results))
        write_text(folder / "results.html", pages.comparison_page(results))
        figures.save_figures(results, folder)
        # Another task may have finished meanwhile, and its fuller report must not be lost.
        if run_statuses() == reported:
            return results
