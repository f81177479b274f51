"""Every published score traces back: from its page to a result file, and to the runs there."""

import shlex
import statistics

import pytest
import studies
import write_pages
from helpers import ROOT


@pytest.mark.parametrize("page", write_pages.PAGES)
def test_a_page_is_what_the_result_files_give(page):
    assert (ROOT / "docs" / page).read_text("utf-8") == write_pages.render(page)


@pytest.mark.parametrize("study", studies.STUDIES)
def test_a_result_file_is_its_whole_study_and_its_means_follow_from_its_runs(study):
    results = write_pages.result(study)
    assert shlex.split(results["command"])[2:] == shlex.split(studies.STUDIES[study])
    assert studies.is_whole(study)
    part, score = results["part"], results["score"]
    for cell in results["cells"]:
        scores = [run[part][score] for run in cell["runs"]]
        assert cell[part][score]["mean"] == pytest.approx(statistics.mean(scores))
        assert part == "test" or not any("test" in run for run in cell["runs"])


def test_every_result_file_is_linked_from_a_page():
    text = "".join(path.read_text("utf-8") for path in ROOT.glob("docs/*.md"))
    assert [p.name for p in studies.RESULTS.iterdir() if f"results/{p.name}" not in text] == []


def test_the_opening_claims_about_depth_follow_from_the_verdicts():
    names = [name for name in studies.STUDIES if name.startswith(("depth-", "controls-depcnn-"))]
    cells = [cell for name in names for cell in write_pages.cells(name) if "difference" in cell]
    verdicts = {cell["difference"]["verdict"] for cell in cells}
    assert "could be chance" in verdicts and verdicts.isdisjoint({"better", "worse"})
