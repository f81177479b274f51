import errno
import subprocess
import sys
import types
from pathlib import Path

import filelock
import pytest
from helpers import small_config

import depcnn_jax as dj
from depcnn_jax.experiments.jobs import lock
from depcnn_jax.experiments.jobs.lock import locked
from depcnn_jax.support.storage import write_json
from depcnn_jax.training.trainer import Trainer

ELSEWHERE = {"job": "other", "host": "node7", "pid": 1, "locks": ["node7", 1]}


@pytest.fixture
def no_system_locks(monkeypatch):
    def unsupported(*_, **__):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(filelock, "FileLock", unsupported)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)


def test_a_live_job_is_refused_and_a_dead_one_blocks_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_wait_for_silence", None)  # On one machine, nobody waits.
    script = (
        "import pathlib, sys; from depcnn_jax.experiments.jobs.lock import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as job:
        job.stdout.readline()
        with pytest.raises(dj.UserError, match=rf"another job \(process {job.pid} on "):
            dj.train_and_evaluate(small_config(), tmp_path)
        assert not (tmp_path / "config.json").exists()
        job.kill()
    assert dj.train_and_evaluate(small_config(), tmp_path)["epoch"] == 2


def test_without_system_locks_a_live_job_shows_by_its_note(tmp_path, no_system_locks):
    with locked(tmp_path) as check:
        with pytest.raises(dj.UserError, match="is using"), locked(tmp_path):
            pass
        check()


def test_a_silent_job_elsewhere_loses_its_lock(tmp_path, no_system_locks, monkeypatch):
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.1)
    monkeypatch.setattr(lock, "BEAT_SECONDS", 1000)  # As if paused.
    monkeypatch.setattr(lock.time, "sleep", lambda _: None)
    with locked(tmp_path) as paused:
        with locked(tmp_path) as check:
            check()
        with pytest.raises(dj.UserError, match="is using"):
            paused()


def test_the_system_lock_of_a_lost_node_blocks_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "SILENT_SECONDS", 0.1)
    write_json(tmp_path / ".owner", ELSEWHERE)
    with filelock.FileLock(tmp_path / ".lock"), locked(tmp_path):
        assert "node7" not in (tmp_path / ".owner").read_text()


def test_a_job_whose_lock_was_taken_writes_no_more(tmp_path, monkeypatch):
    run = Trainer.start_steps

    def paused_for_long(*arguments):
        write_json(tmp_path / ".owner", ELSEWHERE)
        return run(*arguments)

    monkeypatch.setattr(lock, "BEAT_SECONDS", 1000)
    monkeypatch.setattr(Trainer, "start_steps", paused_for_long)
    with pytest.raises(dj.UserError, match="process 1 on node7"):
        dj.train_and_evaluate(small_config(), tmp_path)
    assert {path.name for path in tmp_path.iterdir()} <= {".lock", ".owner", "config.json"}
    assert "node7" in (tmp_path / ".owner").read_text()


def test_a_mount_that_cannot_rename_folders_is_refused_before_training(tmp_path, monkeypatch):
    replace = Path.replace

    def files_only(source, target):
        if source.is_dir():
            raise OSError(errno.EMFILE, "Too many open files")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", files_only)
    with pytest.raises(dj.UserError, match="cannot rename both files and folders"):
        dj.train_and_evaluate(small_config(), tmp_path)
    assert not list(tmp_path.glob("[!.]*"))


def test_silence_counts_from_when_the_watching_began(tmp_path, monkeypatch):
    write_json(tmp_path / ".owner", ELSEWHERE)
    lock.start_watching(tmp_path)
    later = lock.time.monotonic() + lock.SILENT_SECONDS
    clock = types.SimpleNamespace(monotonic=lambda: later, sleep=lambda _: pytest.fail("it waited"))
    monkeypatch.setattr(lock, "time", clock)
    with locked(tmp_path):
        assert "node7" not in (tmp_path / ".owner").read_text()
