"""Every command refuses a folder that it cannot write in at once, and makes one that is absent."""

import ctypes
import sys
from pathlib import Path

import pytest
from helpers import QUICKSTART, write_csv

import depcnn_jax as dj
from depcnn_jax.inference.folder import save
from depcnn_jax.support.storage import new_folder

CONFIG = ["--config=classify:svm", f"--config.data.train={QUICKSTART}"]
READS = ["--model={model}", "--input=a.csv"]
COMMANDS = {
    "train": [*CONFIG, "--workdir={folder}/run"],
    "compare": [*CONFIG, "--vary=recipe=svm,naive_bayes", "--workdir={folder}/grid"],
    "predict": [*READS, "--output={folder}/a.csv"],
    "explain": [*READS, "--output={folder}/a.html"],
    "evaluate": [*READS, "--against={model}", "--output={folder}/a.xlsx"],
    "calibrate": [*READS, "--max_error=0.1", "--output={folder}/copy"],
    "export": ["--model={model}", "--output={folder}/my_model"],
    "audit": [*CONFIG, "--output={folder}/a.xlsx"],
    "suggest": ["--input=a.csv", "--count=1", "--output={folder}/a.xlsx"],
    "answer": ["--faq=a.csv", "--input=a.csv", "--output={folder}/a.jsonl"],
    "dedupe": ["--input=a.csv", "--output={folder}/a.csv"],
}


@pytest.fixture
def read_only(tmp_path):
    """A folder that cannot be written in. Root gives up its right to do so anyway."""
    if sys.platform != "linux":
        pytest.skip("the test needs Linux")
    (folder := tmp_path / "locked").mkdir(0o555)
    libc, header = ctypes.CDLL(None), (ctypes.c_uint32 * 2)(0x20080522, 0)  # See capget(2).
    capabilities, override = (ctypes.c_uint32 * 6)(), 1 << 1  # CAP_DAC_OVERRIDE.
    libc.capget(header, capabilities)
    effective = capabilities[0]
    capabilities[0] &= ~override
    libc.capset(header, capabilities)
    try:
        with pytest.raises(PermissionError):
            (folder / "probe").touch()
        yield folder
    finally:
        capabilities[0] = effective
        libc.capset(header, capabilities)


def arguments(command, folder, model):
    return [command, *(flag.format(folder=folder, model=model) for flag in COMMANDS[command])]


@pytest.mark.parametrize("command", COMMANDS)
def test_a_folder_that_cannot_be_written_is_refused_before_any_row_is_read(
    cli, workdir, read_only, monkeypatch, command
):
    monkeypatch.setattr(
        "depcnn_jax.inputs.files.reader.open_bytes", lambda _: pytest.fail("it read")
    )
    Path("file").touch()
    for folder, cause in [
        ("locked", f"cannot write in {read_only} (Permission denied)"),
        ("locked/2027/may", f"cannot write in {read_only} (Permission denied)"),
        ("file/may", "file is a file"),
    ]:
        status, out, log = cli(*arguments(command, folder, workdir))
        assert (status, out, log.count("\n")) == (1, "", 1) and cause in log


@pytest.mark.parametrize("command", ["predict", "suggest", "dedupe"])
def test_a_folder_is_made_with_the_result_and_not_before(cli, workdir, command):
    assert cli(*arguments(command, "2027/may", workdir))[0] == 1 and not list(Path().iterdir())
    write_csv("a.csv", ["text"], [["Who knows?"]])
    assert cli(*arguments(command, "2027/may", workdir))[0] == 0
    assert [path.stem for path in Path("2027/may").iterdir()] == ["a"]


def test_a_model_is_saved_in_a_folder_that_is_not_there_yet(workdir, tmp_path):

    model = dj.load(workdir)
    save(model, new_folder(tmp_path / "releases" / "may", "a model"))
    assert dj.load(tmp_path / "releases" / "may").classes == model.classes
