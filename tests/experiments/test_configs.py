"""The shipped configs, and which of a config's values are still defaults."""

import ast
import copy
import pickle

import pytest
from helpers import ROOT
from ml_collections import ConfigDict

import depcnn_jax as dj
from depcnn_jax import UserError
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.config.loading import (
    changed_config,
    flatten,
    load_config,
    shipped_configs,
)
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.config.tracking import default_origins

FOR_PAIRS = {"pair_blend", "soft_match", "word_count"}
FOR_CLASSES = {"naive_bayes", "paragraph_vectors", "word_count", "svm_questions"}
REFUSED = {"classify": FOR_PAIRS, "rank": {"blend", "pair_blend", "svm_questions"}}
REFUSED |= {"duplicates": {"svm_questions"}, "pair_classify": {"svm_questions"}}
REFUSED |= {"pair_regress": FOR_CLASSES}
REFUSED |= dict.fromkeys(["multilabel", "regress"], FOR_PAIRS | FOR_CLASSES)
REFUSED["classify_spans"] = FOR_PAIRS | {"svm_questions", "ctbcnn", "recursive", "mv_rnn", "rntn"}
REFUSED["classify_spans"] |= {"deep_recursive", "binary_tree_lstm", "paragraph_vectors"}
REFUSED["classify_nodes"] = {*RECIPES} - {"recursive", "mv_rnn", "rntn", "deep_recursive"}
REFUSED["classify_nodes"] -= {"tree_lstm", "binary_tree_lstm", "transformer"}


@pytest.mark.parametrize("name", shipped_configs())
def test_every_recipe_of_a_config_is_valid_or_refused_for_its_task(name, monkeypatch):
    monkeypatch.setattr("depcnn_jax.experiments.config.checks.wordnet_folder", bool)
    assert load_config(f"{name}:cnn") == load_config(f"{ROOT}/configs/{name}.py:cnn")
    refused = set()
    for recipe in RECIPES:
        config = load_config(f"{name}:{recipe}")
        config.data.train = config.data.train or "mine.csv"
        if recipe not in ("blend", "pair_blend", "best", "soft_match", "transformer"):
            assert recipe in (config.learner, config.model.encoder)
        try:
            run_settings(config)
        except UserError as error:
            causes = ("only for the task", "no vector for each subtree", "marked in dependency")
            assert any(cause in str(error) for cause in causes)
            refused.add(recipe)
    assert refused == REFUSED[config.task]


@pytest.mark.parametrize("name", shipped_configs())
def test_the_default_recipe_is_ours_for_your_own_files_and_otherwise_the_papers(name):
    ours = dict.fromkeys(["classify", "classify_spans", "multilabel", "regress"], "blend")
    ours |= dict.fromkeys(["duplicates", "rank"], "soft_match")
    ours |= dict.fromkeys(["classify_nodes", "sst5_nodes"], "binary_tree_lstm")
    if name in ("semeval2010", "mams"):
        ours[name] = ours["classify_spans"]
    recipe = "pair_blend" if name.startswith(("pair_", "sick_")) else ours.get(name, "depcnn")
    assert load_config(name) == load_config(f"{name}:{recipe}") != load_config(f"{name}:cnn")


@pytest.mark.parametrize("name", shipped_configs())
def test_a_shipped_config_imports_only_public_names(name):
    """Users copy these files, and their copies must outlive any move of a module."""
    imported = set()
    for node in ast.walk(ast.parse(shipped_configs()[name].read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {prefix + alias.name for alias in node.names}
    ours = {path for path in imported if path.startswith("depcnn_jax")}
    assert ours and ours <= {f"depcnn_jax.{public}" for public in dj.__all__}


@pytest.mark.parametrize(
    ("name", "changes", "parser"),
    [
        ("classify", {}, "chain"),
        ("classify", {"learner": "svm_tags"}, "stanza:en"),
        ("classify", {"model.encoder": "ctbcnn"}, "stanza:en"),
        ("classify:dtbcnn", {}, "stanza:en"),
        ("multilabel:tree_lstm", {}, "stanza:en"),
        ("duplicates", {"model.encoder": "dtbcnn"}, "stanza:en"),
        ("classify:dtbcnn", {"learner": "svm"}, "chain"),
        ("classify:depcnn", {}, "chain"),
        ("duplicates", {"task": "rank"}, "chain"),
    ],
)
def test_the_parser_auto_follows_the_overrides(name, changes, parser):
    assert run_settings(changed_config(name, changes | {"data.train": "a.csv"})).parser == parser


@pytest.mark.parametrize("name", ["sst5", "sst2", "trec", "mr", "cr", "mpqa", "quora", "trecqa"])
@pytest.mark.parametrize("recipe", ["depcnn", "cnn"])
def test_editing_the_widths_in_a_papers_config_changes_the_model(name, recipe, tmp_path):
    widths = str(load_config(name).model.windows)
    edited = shipped_configs()[name].read_text("utf-8").replace(widths, "(2, 7)")
    (tmp_path / "edited.py").write_text(edited, "utf-8")
    config = load_config(f"{tmp_path}/edited.py:{recipe}")
    assert flatten(config) == flatten(load_config(f"{name}:{recipe}")) | {"model.windows": (2, 7)}
    assert config.model.encoder == recipe


def test_dtbcnn_draws_a_dropout_mask_for_each_use_of_a_word():
    assert not any(load_config(f"{n}:dtbcnn").model.dropout_by_word for n in shipped_configs())


def set_by_the_user(config):
    return flatten(config).keys() - default_origins(config).keys()


def test_every_value_of_a_shipped_config_is_its_default():
    config = load_config("sst5:dtbcnn")
    assert default_origins(config) == dict.fromkeys(flatten(config), "sst5:dtbcnn")
    assert set(default_origins(dj.default_config("cnn")).values()) == {":cnn"}


@pytest.mark.parametrize(
    "assign",
    [
        lambda config, value: setattr(config.train, "epochs", value),
        lambda config, value: config.train.update(epochs=value),
        lambda config, value: config.update({"train": {"epochs": value}}),
        lambda config, value: config.update_from_flattened_dict({"train.epochs": value}),
    ],
)
def test_an_assigned_value_is_the_users_even_if_it_equals_the_default(assign):
    config = load_config("trec")
    assign(config, config.train.epochs)
    assert set_by_the_user(config) == {"train.epochs"}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_copy_knows_what_the_flags_set_and_goes_its_own_way(duplicate):
    config = changed_config("trec", {"seed": "0", "model.filters": "7"})
    other = duplicate(config)
    other.train.l2 = 0.5
    assert set_by_the_user(config) == {"seed", "model.filters"}
    assert set_by_the_user(other) == {"seed", "model.filters", "train.l2"}


def test_what_a_users_file_sets_is_no_default(tmp_path):
    lines = ["config = depcnn_jax.load_config('trec')", "config.seed = 0", "return config"]
    (tmp_path / "trec.py").write_text("import depcnn_jax\ndef get_config(): " + "; ".join(lines))
    assert set_by_the_user(load_config(f"{tmp_path}/trec.py")) == {"seed"}
    assert default_origins(ConfigDict(load_config("trec").to_dict())) == {}
