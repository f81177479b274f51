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
from depcnn_jax.jobs.cohorts import trained_in_cohorts
from depcnn_jax.jobs.provenance import SOURCE, versions
from depcnn_jax.jobs.run import run_on
from depcnn_jax.reporting import comparison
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
) -> dict[str, Any]:
    """Runs every combination of some values over seeds and folds, and tests the differences.

    Runs that the workdir already has are reused. One that fails is listed in its cell's
    `failures`, and the others go on.

    Args:
        config: A name for `load_config`, or "" if `vary` has the key `config`.
        vary: The values of `recipe`, `config` or any config keys. Those of the first key are each
            tested against its first value.
        workdir: Takes the runs, `results.json`, `table.md`, `table.tex` and `results.html`.
        seeds: Their number, from the config's `seed` up. The default is 5, or 1 with folds.
        changes: Config keys to set in every run.
        score: One that `train.goal` could name. The default is `accuracy`, or in ranking `map`.
        part: `dev` shows nothing of test, for choosing among settings.
        shard: `(i, n)` does every nth run from the ith, as one task of a job array.
        report_only: Checks the grid and reports on its finished runs, and trains nothing.

    Returns:
        What it writes to `results.json`.
    """
    check_choice("part", part, ("test", "dev"))
    if not 0 <= shard[0] < shard[1]:
        raise UserError(f"there is no shard {shard[0]} of {shard[1]}; number them from 0")
    folder = Path(workdir).expanduser()
    with edition(first_edition(folder)):  # Or its finished runs would not be found again.
        cells = plan(config, vary, changes or {}, seeds, score)
    score = score or TASKS[cells[0].config.task].goals[0]
    ledger = Ledger(folder)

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
        found = _report(cells, ledger, score, part)
    return found


def _attempt(run: Run, ledger: Ledger) -> None:
    ledger.note_failure(run, None)
    try:
        run_on(run.inputs, ledger.workdir(run))
    except Exception as error:
        is_plain = isinstance(error, UserError)
        cause = str(error) if is_plain else f"{type(error).__name__}: {brief(error)}"
        log.error("That run failed: %s", cause, exc_info=not is_plain)
        ledger.note_failure(run, cause)


def _report(cells: Sequence[Cell], ledger: Ledger, score: str, part: str) -> dict[str, Any]:
    runs = [run for cell in cells for run in cell.runs]

    def state() -> list[tuple[bool, str | None]]:
        ledger.update(runs)
        return [(bool(ledger.record(run)), ledger.failure(run)) for run in runs]

    # Another task may finish meanwhile, and its fuller report must not be the one that is lost.
    shown = None
    while shown != (shown := state()):
        found = results.gather(cells, ledger, score, part)
        found |= {"source": SOURCE, "versions": versions()}
        write_json(ledger.folder / "results.json", found)
        write_text(ledger.folder / "table.md", comparison.markdown(found))
        write_text(ledger.folder / "table.tex", comparison.latex(found))
        write_text(ledger.folder / "results.html", comparison.page(found))
    return found
