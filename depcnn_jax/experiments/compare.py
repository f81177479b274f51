"""Runs a grid, and writes its results."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from depcnn_jax.config.editions import edition
from depcnn_jax.errors import UserError, brief, check_choice
from depcnn_jax.experiments import results
from depcnn_jax.experiments.grid import Cell, Run, describe, plan
from depcnn_jax.experiments.ledger import Ledger, first_edition, is_from_other_code
from depcnn_jax.experiments.search import Search
from depcnn_jax.jobs.cohorts import trained_in_cohorts
from depcnn_jax.jobs.provenance import SOURCE, versions
from depcnn_jax.jobs.run import run_on
from depcnn_jax.reporting import comparison, figures
from depcnn_jax.storage import write_json, write_text
from depcnn_jax.tasks import TASKS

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
    folder, part = Path(workdir).expanduser(), "dev" if trials else part
    scores = list(dict.fromkeys(filter(None, map(str.strip, score.split(",")))))
    with edition(first_edition(folder)):  # Or its finished runs would not be found again.
        cells = plan(config, vary, changes or {}, seeds, scores, Search(trials, search_seed))
    scores = scores or [TASKS[cells[0].config.task].goals[0]]
    ledger = Ledger(folder, part)

    finished = filter(None, (ledger.record(run) for cell in cells for run in cell.runs))
    if stale := sum(map(is_from_other_code, finished)):
        log.warning(
            "Reusing %d runs that other code of depcnn_jax made; a new workdir repeats them",
            stale,
        )
    own = [(cell, run) for cell in cells for run in cell.runs][shard[0] :: shard[1]]
    left = (
        []
        if report_only
        else [(n, *pair) for n, pair in enumerate(own, 1) if not ledger.record(pair[1])]
    )
    try:
        ready = trained_in_cohorts([(run.inputs, ledger.workdir(run)) for *_, run in left])
        for _, (number, cell, run) in zip(ready, left, strict=True):
            if not ledger.record(run):  # Cells may share a run.
                log.info("Run %d of %d: %s (%s)", number, len(own), describe(cell.values), run.name)
                _attempt(run, ledger)
    finally:  # A job that is stopped still shows what it has.
        found = _report(cells, ledger, scores, is_search=trials > 0)
    return found


def _attempt(run: Run, ledger: Ledger) -> None:
    ledger.note_failure(run, None)
    try:
        run_on(run.inputs, ledger.workdir(run), ledger.part)
    except Exception as error:
        is_plain = isinstance(error, UserError)
        cause = str(error) if is_plain else f"{type(error).__name__}: {brief(error)}"
        log.error("That run failed: %s", cause, exc_info=not is_plain)
        ledger.note_failure(run, cause)


def _report(
    cells: Sequence[Cell], ledger: Ledger, scores: Sequence[str], is_search: bool
) -> dict[str, Any]:
    runs = [run for cell in cells for run in cell.runs]

    def state() -> list[tuple[bool, str | None]]:
        ledger.update(runs)
        return [(bool(ledger.record(run)), ledger.failure(run)) for run in runs]

    # Another task may finish meanwhile, and its fuller report must not be the one that is lost.
    shown = None
    while shown != (shown := state()):
        found = results.gather(cells, ledger, scores, is_search)
        found |= {"source": SOURCE, "versions": versions()}
        write_json(ledger.folder / "results.json", found)
        write_text(ledger.folder / "table.md", comparison.markdown(found))
        write_text(ledger.folder / "table.tex", comparison.latex(found))
        write_text(ledger.folder / "results.html", comparison.page(found))
        write_text(ledger.folder / "runs.csv", comparison.tidy_csv(found))
        figures.save_figures(found, ledger.folder)
    return found
