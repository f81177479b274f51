"""One device, four virtual ones and two processes on loopback take the same steps."""

import json
import os
import signal
import socket
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest
from example_spans import incidents
from helpers import ROOT, pair_config, python, small_config, write_csv, write_question_trees

import depcnn_jax as dj
from depcnn_jax.support import gpus, hosts
from depcnn_jax.support.storage import read_json_lines

# SGD shows a wrongly scaled gradient, which Adam would hide. Seven divides among no devices here.
EXACT = {"train.optimizer": "sgd", "train.learning_rate": 0.05, "train.batch_size": 7}
EXACT |= {"model.dropout": 0.0, "model.embedding_dropout": 0.0, "train.goal": "likelihood"}
SMALL = ["--config=quickstart", "--config.model.dim=16", "--config.model.filters=16"]
SMALL += ["--config.review.errors=0", "--noconfig.review.baseline"]


def configs(folder):
    folder.mkdir(exist_ok=True)
    trees = {"data.train": write_question_trees(folder / "a.trees"), "train.pretrain_epochs": 1}
    pairs = EXACT | {"train.epochs": 1}
    spans = dj.load_config("classify_spans:depcnn")
    spans.data.train = write_csv(folder / "spans.csv", ["text", "label"], incidents(20))
    spans.update_from_flattened_dict(EXACT | {"parser": "chain", "train.epochs": 2})
    spans.model.update(embedding="rand", dim=8, filters=8)
    spans.review.update(baseline=False, errors=0)
    return {
        "spans": spans,
        "depcnn": small_config(EXACT | {"train.class_weights": True, "train.average": 0.9}),
        "lazy": small_config(
            EXACT
            | {"train.optimizer": "lazy_adam", "train.learning_rate": 1e-3, "train.average": 0.9}
        ),
        "ctbcnn": small_config(EXACT | trees | {"train.epochs": 1}, "ctbcnn"),
        "rank": pair_config(folder, "rank", "dtbcnn", pairs | {"train.goal": "map"}),
    }


def train_all(folder, plan):
    """Runs in the processes that the tests start."""
    from ml_collections import ConfigDict

    for name, values in json.loads(plan).items():
        for section, key in [("model", "windows"), ("data", "negative"), ("data", "positive")]:
            values[section][key] = tuple(values[section][key])
        dj.train_and_evaluate(ConfigDict(values), f"{folder}/{name}")
    print(jax.device_count())


def start_two(*arguments, cwd, devices=1, extra=((), ())):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    place = [f"--coordinator={address}", "--processes=2"]
    env = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    env |= {"PYTHONPATH": str(ROOT / "tests")}
    return [
        subprocess.Popen(
            [sys.executable, *map(str, arguments), *extra[n], *place, f"--process_id={n}"],
            cwd=cwd[n] if isinstance(cwd, list) else cwd,
            env=os.environ | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for n in range(2)
    ]


def finish(processes):
    try:
        return [(*process.communicate(timeout=400), process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def assert_same_runs(got, wanted):
    losses = (
        [line["loss"] for line in read_json_lines(f / "history.jsonl")] for f in (got, wanted)
    )
    np.testing.assert_allclose(*losses, rtol=1e-5)
    ours, theirs = (dj.load(folder).networks.members for folder in (got, wanted))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-3, atol=2e-5), ours, theirs)


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    plan = configs(folder / "data")
    for name, config in plan.items():
        dj.train_and_evaluate(config, folder / name)
    return folder, {name: config.to_dict() for name, config in plan.items()}


def test_four_devices_train_each_kind_of_run_as_one_does_and_resume_its_run(one_device, tmp_path):
    wanted, plan = one_device
    for name in ("depcnn", "spans"):
        half = configs(wanted / "data")[name]
        half.train.epochs = 1
        dj.train_and_evaluate(half, tmp_path / name)
    [first_epoch] = read_json_lines(tmp_path / "depcnn" / "history.jsonl")
    script = "import sys, test_devices; test_devices.train_all(*sys.argv[1:])"
    env = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    env["PYTHONPATH"] = os.pathsep.join(sys.path)  # As pytest has it, with the tests' helpers.
    done = python(
        "-c", script, tmp_path, json.dumps(plan), env=env, cwd=ROOT / "tests" / "training"
    )
    assert done.stdout == "4\n"
    assert read_json_lines(tmp_path / "depcnn" / "history.jsonl")[0] == first_epoch  # Time and all.
    for name in plan:
        assert_same_runs(tmp_path / name, wanted / name)


def test_two_processes_train_as_one_and_only_the_first_writes(one_device, tmp_path):
    wanted, _ = one_device
    keys = EXACT | {"train.class_weights": True, "train.average": 0.9, "train.epochs": 2}
    command = ["-m", "depcnn_jax.main", *SMALL, "--workdir=run"]
    command += [f"--config.{key}={value}" for key, value in keys.items()]
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder in folders:
        folder.mkdir()
    first, second = finish(start_two(*command, cwd=folders, devices=2))
    assert (first[2], second[2]) == (0, 0), (first, second)
    assert "Devices: 4 x cpu, in 2 processes" in first[1] and "test accuracy" in first[0]
    assert "accuracy" not in second[0] and not list(folders[1].iterdir())
    assert_same_runs(folders[0] / "run", wanted / "depcnn")


def test_a_signal_to_one_process_stops_both_and_they_resume_together(tmp_path):
    command = ["-m", "depcnn_jax.main", *SMALL, "--workdir=run", "--config.train.epochs=6"]
    command += ["--config.data.folds=2", "--config.job.checkpoint_epochs=100"]
    # Each process compiles each fold's step, and this is the quickest one.
    command += ["--config.model.encoder=average", "--config.train.optimizer=sgd"]
    processes = start_two(*command, cwd=tmp_path)
    next(line for line in processes[0].stderr if line.startswith("Epoch 1:"))
    processes[1].send_signal(signal.SIGTERM)
    assert [status for *_, status in finish(processes)] == [143, 143]

    first, second = finish(start_two(*command, cwd=tmp_path))
    assert (first[2], second[2]) == (0, 0), (first, second)
    assert "Resuming after" in first[1]
    history = read_json_lines(tmp_path / "run" / "history.jsonl")
    assert [line["epoch"] for line in history] == [*range(1, 7)] * 2


def test_one_process_with_another_config_fails_both(tmp_path):
    extra = ((), ["--config.seed=1"])
    for _, log, status in finish(
        start_two("-m", "depcnn_jax.main", *SMALL, cwd=tmp_path, extra=extra)
    ):
        assert status == 1 and "differs from the first in config.seed" in log


def test_a_process_that_fails_alone_leaves_none_waiting(tmp_path):
    script = (
        "import sys; from depcnn_jax import main; from depcnn_jax.support import gpus, hosts\n"
        "from depcnn_jax.training import trainer\n"
        "hosts._EXIT_SECONDS = 1\n"
        "if sys.argv[-1].endswith('1'): trainer.Trainer.stacks = None\n"
        "sys.exit(main.main())"
    )
    first, second = finish(start_two("-c", script, *SMALL, cwd=tmp_path))
    assert first[2] != 0 and second[2] == 1 and "not callable" in second[1]


@pytest.mark.parametrize(
    ("name", "driver", "capability", "advice"),
    [
        ("Tesla T4", "580.65.06", "echo 7.5", "install jax[cuda13],"),
        (
            "Tesla V100",
            "580.65.06",
            "echo 7.0",
            "CUDA 13 does not run on it, so install jax[cuda12]",
        ),
        ("NVIDIA A100", "535.104.05", "echo 8.0", "its driver 535.104.05 is too old for CUDA 13"),
        ("Tesla P100", "470.82.01", "exit 2", "its driver 470.82.01 is too old for CUDA 13"),
        ("NVIDIA H100", "580.65.06", "echo '[N/A]'", "install jax[cuda13],"),
        ("", "", "exit 9", None),
    ],
)
def test_an_idle_gpu_gets_a_warning_with_the_build_that_fits_it(
    tmp_path, monkeypatch, caplog, name, driver, capability, advice
):
    answers = f"*name) echo {name};; *driver_version) echo {driver};; *) {capability};;"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\ncase $1 in {answers} esac\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    hosts.announce_devices()
    warning = f"JAX runs on the CPU, though this machine has a GPU ({name}); {advice}"
    assert warning in caplog.text if advice else "JAX runs on the CPU" not in caplog.text


NATIVE = "--xla_backend_extra_options=-nvptx-allow-ftz-atomics"


@pytest.mark.parametrize(
    ("version", "before", "after"),
    [
        ((0, 10, 1), "", ""),
        ((0, 10, 2), "", NATIVE),
        ((0, 11, 0), "--xla_a=1", f"--xla_a=1 {NATIVE}"),
        ((0, 11, 1), "--xla_a=1", "--xla_a=1"),
        ((0, 10, 2), NATIVE, NATIVE),
        ((0, 10, 2), f"{NATIVE}=false", f"{NATIVE}=false"),
        ((0, 10, 2), "flags.txt", "flags.txt"),
    ],
)
def test_native_adds_are_asked_for_in_just_the_versions_that_lack_them(
    monkeypatch, version, before, after
):
    monkeypatch.setattr(gpus, "_JAXLIB", version)
    monkeypatch.setenv("XLA_FLAGS", before)
    monkeypatch.setattr(gpus, "find_spec", lambda name: None)
    gpus.use_native_adds()
    assert os.environ["XLA_FLAGS"] == before  # With no CUDA build, nothing is changed.
    monkeypatch.setattr(gpus, "find_spec", lambda name: name == "jax_cuda13_plugin")
    gpus.use_native_adds()
    assert os.environ["XLA_FLAGS"] == after


def test_an_import_that_comes_too_late_for_native_adds_warns(monkeypatch, caplog):
    monkeypatch.setattr(gpus, "_JAXLIB", (0, 10, 2))
    monkeypatch.setenv("XLA_FLAGS", "")
    monkeypatch.setattr(gpus, "find_spec", lambda name: True)
    monkeypatch.setattr(gpus, "_has_started_on_a_gpu", lambda: True)
    gpus.use_native_adds()
    assert "import depcnn_jax first" in caplog.text


@pytest.mark.parametrize(
    ("host", "given", "visible", "taken"),
    [
        ("127.0.0.1", None, None, [1]),
        ("127.0.0.1", None, "3", None),
        ("127.0.0.1", None, "0,1", [1]),
        ("127.0.0.1", None, "GPU-8f6a,GPU-11c2,GPU-90de", [1]),  # JAX counts the visible ones.
        ("first-host", None, "0,1", None),
        ("127.0.0.1", "2,3", None, [2, 3]),
        ("first-host", "0", None, [0]),
        ("first-host", None, None, None),
    ],
)
def test_processes_on_one_host_take_gpus_of_their_own(monkeypatch, host, given, visible, taken):
    monkeypatch.setattr(jax.distributed, "initialize", initialize := mock.Mock())
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    with hosts.joined(f"{host}:29500", 2, 1, given):
        assert initialize.call_args.kwargs["local_device_ids"] == taken
