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


def test_no_public_name_loads_a_parser_or_tfds_and_help_loads_no_jax():
    script = (
        "import sys, depcnn_jax.main\n"
        "depcnn_jax.main.main(['--help'])\n"
        "assert 'jax' not in sys.modules\n"
        "from depcnn_jax import *\n"
        f"print(sorted({HEAVY} & set(sys.modules)))"
    )
    assert python("-c", script).stdout.endswith("\n[]\n")


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("name", shipped_configs())
def test_every_config_and_recipe_resolves_to_valid_keys_by_name_or_path(name, recipe):
    config = load_config(f"{name}:{recipe}")
    assert config == load_config(f"{ROOT}/configs/{name}.py:{recipe}")
    if recipe == "best" and config.task != "classify":
        assert config == load_config(f"{name}:soft_match")
    else:
        model = {"best": "hybrid", "soft_match": "depcnn"}.get(recipe, recipe)
        assert model in (config.learner, config.model.encoder)
    config.data.train = config.data.train or "mine.csv"
    if recipe in ("word_count", "soft_match") and config.task == "classify":
        with pytest.raises(UserError, match="only for the task duplicates or rank"):
            run_settings(config)
    elif recipe == "blend" and config.task != "classify":
        with pytest.raises(UserError, match="only for the task classify"):
            run_settings(config)
    else:
        run_settings(config)


@pytest.mark.parametrize("name", shipped_configs())
def test_the_default_recipe_is_ours_for_your_own_files_and_otherwise_the_papers(name):
    ours = {"classify": "blend", "duplicates": "soft_match", "rank": "soft_match"}
    recipe = ours.get(name, "depcnn")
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
