import shutil
import site
import zipfile

import pytest
from helpers import QUICKSTART, ROOT, python

from depcnn_jax import UserError
from depcnn_jax.config.checks import run_settings
from depcnn_jax.config.loading import load_config, shipped_configs
from depcnn_jax.config.recipes import RECIPES

HEAVY = "{'torch', 'stanza', 'spacy', 'tensorflow_datasets', 'transformers'}"
FOR_PAIRS = {"pair_blend", "soft_match", "word_count"}
FOR_CLASSES = {"naive_bayes", "paragraph_vectors", "word_count", "svm_questions"}
REFUSED = {"classify": FOR_PAIRS, "rank": {"blend", "pair_blend", "svm_questions"}}
REFUSED |= {"duplicates": {"svm_questions"}, "pair_classify": {"svm_questions"}}
REFUSED |= {"pair_regress": FOR_CLASSES}
REFUSED |= dict.fromkeys(["multilabel", "regress"], FOR_PAIRS | FOR_CLASSES)
REFUSED["classify_nodes"] = {*RECIPES} - {"recursive", "mv_rnn", "rntn", "deep_recursive"}
REFUSED["classify_nodes"] -= {"tree_lstm", "binary_tree_lstm"}


def test_no_public_name_loads_a_parser_or_tfds_and_help_loads_no_jax():
    script = (
        "import sys, depcnn_jax.main\n"
        "depcnn_jax.main.main(['--help'])\n"
        "assert 'jax' not in sys.modules\n"
        "from depcnn_jax import *\n"
        f"print(sorted({HEAVY} & set(sys.modules)))"
    )
    assert python("-c", script).stdout.endswith("\n[]\n")


@pytest.mark.parametrize("name", shipped_configs())
def test_every_recipe_of_a_config_is_valid_or_refused_for_its_task(name, monkeypatch):
    monkeypatch.setattr("depcnn_jax.config.checks.wordnet_folder", bool)
    assert load_config(f"{name}:cnn") == load_config(f"{ROOT}/configs/{name}.py:cnn")
    refused = set()
    for recipe in RECIPES:
        config = load_config(f"{name}:{recipe}")
        config.data.train = config.data.train or "mine.csv"
        if recipe not in ("blend", "pair_blend", "best", "soft_match"):
            assert recipe in (config.learner, config.model.encoder)
        try:
            run_settings(config)
        except UserError as error:
            assert "only for the task" in str(error) or "no vector for each subtree" in str(error)
            refused.add(recipe)
    assert refused == REFUSED[config.task]


@pytest.mark.parametrize("name", shipped_configs())
def test_the_default_recipe_is_ours_for_your_own_files_and_otherwise_the_papers(name):
    ours = dict.fromkeys(["classify", "multilabel", "regress"], "blend")
    ours |= dict.fromkeys(["duplicates", "rank"], "soft_match")
    ours |= dict.fromkeys(["classify_nodes", "sst5_nodes"], "binary_tree_lstm")
    recipe = "pair_blend" if name.startswith(("pair_", "sick_")) else ours.get(name, "depcnn")
    assert load_config(name) == load_config(f"{name}:{recipe}") != load_config(f"{name}:cnn")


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
    as_shipped = {"XLA_FLAGS": "", "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}
    out = python("-S", "-c", script, cwd=installed, env=as_shipped).stdout
    assert out.startswith(str(installed)) and "test accuracy 0." in out
