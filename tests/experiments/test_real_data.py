"""The papers' two models still learn a real benchmark, with a real parser and real vectors."""

import pytest
from helpers import AS_SHIPPED, python

from depcnn_jax.support.storage import read_json

# Small tests can pass with a model that is broken in a way that only costs accuracy.
FLOORS = {"depcnn": (8, 0.89), "dtbcnn": (5, 0.89)}


@pytest.mark.parametrize("recipe", FLOORS)
def test_trec_is_above_its_floor(recipe, data_dir, spacy_model, tmp_path):
    epochs, floor = FLOORS[recipe]
    keys = {"parser": spacy_model, "vectors": spacy_model, "train.epochs": epochs}
    keys |= {"review.baseline": False, "review.errors": 0, "job.keep_weights": False}
    flags = [f"--config=trec:{recipe}", *(f"--config.{key}={value}" for key, value in keys.items())]
    flags.append("--config.job.checkpoint_epochs=100")
    python("-m", "depcnn_jax.main", *flags, f"--workdir={tmp_path}", env=AS_SHIPPED)
    assert read_json(tmp_path / "metrics.json")["test"]["accuracy"] > floor
