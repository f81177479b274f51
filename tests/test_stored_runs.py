"""The commands that made earlier versions' folders still find them, and train nothing again.

tools/stored/write_runs.py made the archives.
"""

import copy
import importlib.metadata
import importlib.util
import json
import pickle
import shutil
import zipfile
from pathlib import Path

import jax
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.experiments.config.loading import changed_config, flatten
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.jobs import defaults
from depcnn_jax.experiments.jobs.defaults import Defaults, stored_defaults
from depcnn_jax.support.storage import link_or_copy, read_json
from depcnn_jax.training.trainer import Trainer

FOLDER = Path(__file__).parent / "stored" / "runs"
ARCHIVES = {
    path.stem: json.loads(zipfile.Path(path, "expected.json").read_text("utf-8"))
    for path in sorted(FOLDER.glob("*.zip"))
}

# The first three releases stored no defaults, and so no number for them.
VERSIONS = {archive: found["version"] for archive, found in ARCHIVES.items() if "version" in found}
ON_TRANSFORMERS = ("transformer", "tuned", "refit", "continued", "tuned_spans", "taught")


def cases(kind):
    return [(archive, name) for archive, found in ARCHIVES.items() for name in found.get(kind, ())]


STOPPED = [
    (archive, path.name)
    for archive in ARCHIVES
    for path in zipfile.Path(FOLDER / f"{archive}.zip", "stopped/").iterdir()
    if (archive, path.name) != ("format3-final", "continued")  # It has its own test.
]


@pytest.fixture
def expected(archive, tmp_path, monkeypatch):
    """Unpacks an archive into the current folder, and returns the results that it was made with."""
    shutil.unpack_archive(FOLDER / f"{archive}.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    wordllama = Path(importlib.util.find_spec("wordllama").origin).parent
    for target, original in ARCHIVES[archive]["from_wordllama"].items():
        link_or_copy(wordllama / original, target)
    # Another version of Stanza may parse otherwise, and so rightly makes another run.
    version, stanza = importlib.metadata.version, ARCHIVES[archive]["stanza"]
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: stanza if name == "stanza" else version(name)
    )
    return ARCHIVES[archive]


@pytest.fixture
def epochs(monkeypatch):
    """Gains an item for each epoch that is trained. The stored runs have one call an epoch."""
    start, calls = Trainer.start_steps, []
    monkeypatch.setattr(Trainer, "start_steps", lambda *given: calls.append(1) or start(*given))
    return calls


def assert_predicts_as_it_did(workdir, case, tolerance=1e-3):
    parser = "stanza:stanza/en" if "stanza" in workdir else None  # Its folder has moved.
    results = dj.load(workdir, parser).predict(case["texts"])
    for result, stored in zip(results, case["predictions"], strict=True):
        for field in stored.keys() - {"familiarity"}:  # A rank among few rows magnifies rounding.
            wanted, is_exact = stored[field], field == "nodes"
            rel = 1e-4 if isinstance(wanted, float) else None  # A log scale's numbers are large.
            assert result[field] == (wanted if is_exact else pytest.approx(wanted, rel, tolerance))


@pytest.mark.parametrize(("archive", "name"), cases("runs"))
def test_a_finished_run_is_found_by_its_command_and_predicts_as_it_did(expected, name, cli, epochs):
    case, before = expected["runs"][name], sorted(Path("runs").iterdir())
    status, _, log = cli(*case["command"])
    assert status == 0 and f"{case['workdir']} holds this run, finished" in log
    assert "transformer." not in log or name in ON_TRANSFORMERS
    assert not epochs and sorted(Path("runs").iterdir()) == before
    assert read_json(Path(case["workdir"], "metrics.json")) == case["metrics"]
    assert_predicts_as_it_did(case["workdir"], case)


@pytest.mark.parametrize(("archive", "name"), STOPPED)
def test_a_stopped_run_ends_as_the_unbroken_one_did(expected, name, cli, epochs):
    case = expected["runs"][name]
    status, _, log = cli(*case["command"], f"--workdir=stopped/{name}")
    assert status == 0 and "Resuming after epoch 2" in log
    assert name != "taught" or len(epochs) == 1  # The stages before the student's are kept.
    metrics = read_json(Path("stopped", name, "metrics.json"))
    for part in ("dev", "test"):
        assert metrics[part] == pytest.approx(case["metrics"][part], abs=1e-3)
    # A blend fits its linear components last, and now omits the n-grams of a single text.
    assert_predicts_as_it_did(f"stopped/{name}", case, 0.01 if name == "blend" else 1e-3)


@pytest.mark.parametrize("archive", ["format3-final"])
def test_a_stopped_run_that_was_forgetting_classes_ends_with_its_network_unchanged(expected, cli):
    assert cli(*expected["runs"]["continued"]["command"], "--workdir=stopped/continued")[0] == 0
    before, after = dj.load("runs/refit"), dj.load("stopped/continued")
    [ours], [theirs] = after.networks.members, before.networks.members
    jax.tree.map(assert_allclose, ours["transformer"], theirs["transformer"])
    assert after.predict(["where is the cat now"])[0]["prediction"] == "place"


@pytest.mark.parametrize(("archive", "name"), cases("comparisons"))
def test_a_comparison_keeps_its_runs(expected, name, cli, epochs):
    case = expected["comparisons"][name]
    assert cli(*case["command"])[0] == 0 and not epochs
    cells = read_json(Path("comparisons", name, "results.json"))["cells"]
    assert [cell["runs"] for cell in cells] == case["runs"]


@pytest.mark.parametrize(("archive", "name"), cases("copies"))
def test_a_calibrated_copy_answers_and_abstains_as_it_did(expected, name):
    case = expected["copies"][name]
    assert {row["prediction"] is None for row in case["predictions"]} == {True, False}
    assert_predicts_as_it_did(name, case)


@pytest.mark.parametrize(("archive", "name"), cases("estimators"))
def test_a_pickled_estimator_predicts_as_it_did(expected, name):
    case, fitted = expected["estimators"][name], pickle.loads(Path(f"{name}.pickle").read_bytes())
    assert_allclose(getattr(fitted, case["method"])(case["texts"]), case["outputs"], atol=1e-4)


def test_the_version_is_raised_once_a_default_differs_from_the_last_release():
    """Otherwise that release's runs would take the change for an edit, and be trained again."""
    archive = max(VERSIONS, key=VERSIONS.get)
    assert defaults.VERSION - VERSIONS[archive] in (0, 1), "each release needs its archive"
    if VERSIONS[archive] == defaults.VERSION:
        for name, stored in ARCHIVES[archive]["defaults"].items():
            today = json.dumps(flatten(dj.load_config(name))).replace(f"{ROOT}/", "")
            assert json.loads(today) == stored, f"{name} changed, so raise VERSION in defaults.py"


@pytest.mark.parametrize("archive", VERSIONS)
def test_a_stored_run_is_found_once_a_default_and_the_version_change(expected, cli, monkeypatch):
    monkeypatch.setitem(RECIPES, "blend", RECIPES["blend"] | {"model.slots": 7})
    monkeypatch.setattr(defaults, "VERSION", defaults.VERSION + 1)
    case = expected["runs"]["classify_auto"]
    log = cli(*case["command"])[2]
    assert "model.slots=2 (now 7)" in log and f"{case['workdir']} holds this run, finished" in log


@pytest.mark.parametrize("archive", ["format4"])
def test_the_fourth_release_has_a_student_and_a_log_scale(expected):
    assert expected["runs"]["taught"]["metrics"]["unlabelled"]["kept"] == "student"
    assert dj.load("runs/prices").fitted_task.log_unit == 0.5


@pytest.mark.parametrize("archive", sorted(ARCHIVES.keys() - VERSIONS))
def test_every_shipped_default_is_known_as_each_release_had_it(archive):
    version = int(archive.removeprefix("format").partition("-")[0])
    for name, stored in ARCHIVES[archive]["defaults"].items():
        config = dj.load_config(name)
        values = flatten(Defaults.today(config).earlier(version).applied_to(config))
        reads = ["bare_words", "words"][stored.get("data.edition", 1) - 1]
        assert values["transformer.reads"] == stored.get("transformer.reads", reads)
        # The quickstart's path is that of the installed package.
        unchecked = {"data.edition", "data.train" if name.startswith("quickstart") else ""}
        wanted = {key: value for key, value in stored.items() if key not in unchecked}
        assert json.loads(json.dumps({key: values[key] for key in wanted})) == wanted, name


@pytest.mark.parametrize("archive", ["format2"])
class TestAChangedDefault:
    def test_a_value_that_the_user_sets_is_never_taken_for_the_default(self, expected, cli):
        case = expected["runs"]["sst5_auto"]
        asked = [*case["command"], f"--workdir={case['workdir']}", "--config.model.pooling=k_slot"]
        status, _, log = cli(*asked)
        assert status == 1 and "differs in config.model.pooling;" in log

    def test_a_program_finds_its_run_unless_it_sets_the_new_value(self, expected):
        case = expected["runs"]["sst5_auto"]
        keys = dict(flag.removeprefix("--config.").split("=") for flag in case["command"][1:])
        config = copy.deepcopy(changed_config("sst5:dtbcnn", keys))
        assert config.model.pooling == "k_slot"
        assert dj.train_and_evaluate(config, case["workdir"]) == case["metrics"]
        config.model.pooling = "k_slot"
        with pytest.raises(dj.UserError, match=r"differs in config\.model\.pooling;"):
            dj.train_and_evaluate(config, case["workdir"])

    def test_a_new_grid_beside_stored_runs_gets_todays_defaults(self, expected, cli):
        command = [
            flag for flag in expected["comparisons"]["trec"]["command"] if "vary" not in flag
        ]
        assert cli(*command, "--vary=recipe=average", "--report_only")[0] == 0
        [cell] = read_json(Path("comparisons/trec/results.json"))["cells"]
        assert cell["config"]["train.patience"] == 10

    def test_a_new_fold_takes_the_defaults_of_the_others(self, expected):
        names = ("folds/fold7", "folds/other", "folds")
        versions = [stored_defaults(Path("runs", name)) for name in names]
        assert versions == [2, None, 2]
