import os
import shutil
import site
import zipfile
from unittest import mock

import pytest
from helpers import QUICKSTART, ROOT, python

from depcnn_jax.support import gpus
from depcnn_jax.support.storage import read_json

HEAVY = "{'torch', 'stanza', 'spacy', 'tensorflow_datasets', 'transformers'}"


def test_no_public_name_loads_a_parser_or_tfds_and_help_loads_no_jax():
    script = (
        "import sys, depcnn_jax.main\n"
        "depcnn_jax.main.main(['--help'])\n"
        "assert 'jax' not in sys.modules\n"
        "from depcnn_jax import *\n"
        f"print(sorted({HEAVY} & set(sys.modules)))"
    )
    assert python("-c", script).stdout.endswith("\n[]\n")


@pytest.mark.parametrize(
    ("has_plugin", "has_gpu", "skipped"),
    [(True, False, "1"), (True, True, None), (False, False, None)],
)
def test_cuda_is_left_unchecked_only_with_no_gpu(
    monkeypatch, tmp_path, has_plugin, has_gpu, skipped
):
    monkeypatch.setattr(gpus, "find_spec", lambda name: has_plugin)
    monkeypatch.setattr(gpus, "_DEVICE_FILES", [tmp_path if has_gpu else tmp_path / "none"])
    with mock.patch.dict(os.environ, clear=True):
        gpus.skip_cuda_checks_without_a_gpu()
        assert os.environ.get("JAX_SKIP_CUDA_CONSTRAINTS_CHECK") == skipped


def test_the_wheel_alone_trains_the_default_model_with_no_network(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for folder in ("depcnn_jax", "configs"):
        shutil.copytree(ROOT / folder, source / folder)
    for file in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, source)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(installed)

    # -S hides the editable install, and the finder makes an optional import fail.
    script = (
        f"import sys; sys.path[:0] = {[str(installed), *site.getsitepackages()]}\n"
        "class Finder:\n"
        "    def find_spec(name, *_):\n"
        f"        if name in {HEAVY}: raise ModuleNotFoundError(name)\n"
        "sys.meta_path.insert(0, Finder)\n"
        "import depcnn_jax.main as main; print(main.__file__)\n"
        "import socket; socket.socket.connect = None\n"
        f"sys.exit(main.main(['--config=classify', '--config.data.train={QUICKSTART}']))"
    )
    out = python("-S", "-c", script, cwd=installed).stdout
    [metrics] = installed.glob("runs/*/metrics.json")
    accuracy = read_json(metrics)["test"]["accuracy"]
    assert accuracy > 0.85  # Chance is 1/6.
    assert out.startswith(str(installed)) and f"test accuracy {accuracy:.4f}" in out
