"""Installs the default model's export in a venv without JAX, and compares its answers.

    python tools/checks/check_export.py

It trains on the quickstart's questions, and takes about half a minute.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import depcnn_jax

QUESTIONS = Path(depcnn_jax.__file__).with_name("inputs") / "quickstart.conllu"
NAME = "questions_model"
ODD = ["", "Where is the nearest sttaion?", "\uff37\uff28\uff2f is it? \U0001f642", "a b " * 400]


def installed(folder: Path) -> Path:
    """Returns the Python of a new venv that has only the export, which is then deleted."""
    venv = folder / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", str(venv), "install", "-q", "--no-compile"]
    subprocess.run([*pip, folder / NAME], check=True)
    shutil.rmtree(folder / NAME)
    return venv / "bin" / "python"


def check(folder: Path) -> None:
    config = depcnn_jax.load_config("classify")
    config.data.update(train=str(QUESTIONS), refit=False)
    config.model.update(filters=16, layers=1)
    config.train.update(epochs=4, learning_rate=0.02, average=0.0)
    config.review.update(baseline=False, errors=0)
    depcnn_jax.train_and_evaluate(config, folder / "run")
    model = depcnn_jax.load(folder / "run")
    assert model.networks and model.linear, "the blend should have both kinds of component"
    depcnn_jax.export(model, folder / NAME)

    python = installed(folder)
    lacks_jax = (
        "import importlib.util as u; assert not u.find_spec('jax') and not u.find_spec('scipy')"
    )
    subprocess.run([python, "-I", "-c", lacks_jax], check=True)
    texts = [" ".join(row.tree.words) for row in depcnn_jax.read_trees(QUESTIONS)][:100] + ODD
    command = [str(python), "-I", "-m", NAME, "--min_confidence=0.9"]
    out = subprocess.check_output(command, input="\n".join(texts).encode(), cwd=folder)
    pairs = zip(map(json.loads, out.splitlines()), model.predict(texts, 0.9), strict=True)
    for found, wanted in pairs:
        for field in ("prediction", "reason", "corrections"):
            assert found.get(field) == wanted.get(field), (found, wanted)
        ours, theirs = (list((r["probabilities"] or {}).values()) for r in (found, wanted))
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4)
    print(f"Without JAX, the export gave the model's results for all {len(texts)} texts.")


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)  # Or pip could take its packages for the venv's.
    with tempfile.TemporaryDirectory() as scratch:
        check(Path(scratch))
