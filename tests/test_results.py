"""Every published score traces back: page, result file, and the ledger of runs."""

import shlex
import statistics

import pytest
import studies
import write_pages
from helpers import ROOT

from depcnn_jax.storage import read_json_lines


@pytest.mark.parametrize("page", write_pages.PAGES)
def test_a_page_is_what_the_result_files_give(page):
    assert (ROOT / "docs" / page).read_text("utf-8") == write_pages.render(page)


@pytest.mark.parametrize("study", studies.STUDIES)
def test_a_result_file_is_its_whole_study_and_agrees_with_the_ledger(study):
    results = write_pages.result(study)
    assert shlex.split(results["command"])[2:] == shlex.split(studies.STUDIES[study])
    ledger = {line["run"]: line for line in read_json_lines(studies.RESULTS / "runs.jsonl")}
    part, score = results["part"], results["score"]
    for cell in filter(lambda cell: cell["runs"], results["cells"]):
        scores = [run[part][score] for run in cell["runs"]]
        assert cell[part][score]["mean"] == pytest.approx(statistics.mean(scores))
        if part == "test":
            assert scores == [ledger[run["run"]][part][score] for run in cell["runs"]]
        else:
            assert not any("test" in run for run in cell["runs"])


def test_the_opening_claims_about_depth_follow_from_the_verdicts():
    names = [name for name in studies.STUDIES if name.startswith(("depth-", "controls-depcnn-"))]
    cells = [cell for name in names for cell in write_pages.cells(name) if "difference" in cell]
    verdicts = {cell["difference"]["verdict"] for cell in cells}
    assert "could be chance" in verdicts and verdicts.isdisjoint({"better", "worse"})
