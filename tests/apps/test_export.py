"""An export gives the model's results without JAX, wherever a service would run it."""

import concurrent.futures
import importlib
import itertools
import json
import re
import subprocess
import sys
import threading
import tomllib
import zipfile

import check_serving
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import QUICKSTART, ROOT, json_lines, probabilities, python, questions, write_csv
from numpy.testing import assert_allclose
from tiny_transformers import as_sentence_encoder, save_tiny
from tokenizers import Tokenizer

import depcnn_jax as dj
from depcnn_jax.apps.exporting import checking, files
from depcnn_jax.apps.exporting.source import copy_source
from depcnn_jax.inference.abstention import Abstention
from depcnn_jax.inference.building import init_params
from depcnn_jax.inference.folder import save
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inference.runtime.command_line import _values
from depcnn_jax.inference.runtime.graphs import Graph, started
from depcnn_jax.inference.scrubbing import scrubbed
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.inputs.parsers import parser_for
from depcnn_jax.settings import ModelSettings, TransformerSettings
from depcnn_jax.support.storage import read_json
from depcnn_jax.tasks import TASKS
from depcnn_jax.trees.tree import as_string

STORED = ROOT / "tests" / "stored"
SECRET = "zebulonqx"
CODE = '"""; import os; os.mkdir("ran") # {{ 6 * 7 }} <script>'
TEXTS = [as_string(question.text) for question in questions()[::6]]
ODD = ["", " ", "Where is the nearest satation \ud83d", "ＷＨＯ is it?", "a b " * 300, "你好 <s>"]
NO_JAX = "import sys; sys.modules.update(dict.fromkeys(['jax', 'depcnn_jax', 'scipy', 'tqdm']))\n"


def imported(folder):
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(folder.name)
    finally:
        sys.path.remove(str(folder))


def assert_same(found, wanted):
    tolerances = {"familiarity": 0.02, "probabilities": 1e-4, "score": 1e-4, "prediction": 1e-4}
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours == {
            key: pytest.approx(value, abs=tolerances[key]) if key in tolerances and value else value
            for key, value in theirs.items()
        }


def random_networks(task, preprocessor, members=1):
    network, rng = Networks.of(task, preprocessor, []).network, np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: init_params(network, preprocessor, jax.random.key(0)))

    def draw(_):
        return jax.tree.map(lambda leaf: rng.normal(0, 0.3, leaf.shape).astype("f4"), shapes)

    return Networks(network=network, members=list(map(draw, range(members))))


def untrained(task="classify", vectors="", parser="chain", members=1, transformer=None, **settings):
    """Has random weights, which show a fault in a graph as well as trained ones do."""
    options = TransformerSettings(**transformer or {})
    settings = ModelSettings(**{"filters": 4, "windows": (2,), "max_length": 60} | settings)
    embedder = open_embedder(vectors, dim=6, transformer=options)
    trees = [question.text for question in questions()[:20]]
    vocabulary = dj.Vocabulary.blank(embedder, 0).extended(trees, 3)
    fitted = TASKS[task](classes=("0", "1"), temperature=0.5)
    if fitted.marked_spans:
        fitted = fitted.replace(spans=2)
    preprocessor = fitted.preprocessor(settings, vocabulary, None, options)
    networks = random_networks(fitted, preprocessor, members)
    parser = parser_for(parser, "dependency", settings, fitted.marked_spans)
    return Model(fitted, parser, preprocessor, [networks])


@pytest.fixture(scope="module")
def blend(tmp_path_factory):
    """The default model, with a network, that abstains. One text has a secret."""
    folder = tmp_path_factory.mktemp("blend")
    rows = [(as_string(q.text), CODE if q.label == "place" else q.label) for q in questions()]
    config = dj.load_config("classify")
    secret = (f"Who is {SECRET} ?", "person", "yes")
    rows = [secret, *((*row, "") for row in rows)]
    config.data.train = write_csv(folder / "rows.csv", ["text", "label", "pinned"], rows)
    config.data.update(train_only_column="pinned", refit=False, check_labels=False)
    config.model.update(filters=8, layers=1)
    config.train.epochs = 1
    config.review.update(baseline=False, errors=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("depcnn_jax.experiments.reporting.figures.save_figures", lambda *_: None)
        patch.setattr("depcnn_jax.experiments.reporting.figures.data_uri", lambda draw: "")
        dj.train_and_evaluate(config, folder / "run")
    model = dj.load(folder / "run")
    if not model.networks:  # Dev may have preferred the linear models alone.
        networks = random_networks(model.fitted_task, model.preprocessor).with_weight(0.01)
        model = model.replace(components=[networks, *model.components])
    return model.replace(abstention=Abstention(0.05, 0.95, 0.1, out_of_scope="reason"))


@pytest.fixture(scope="module")
def package(blend, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports") / "asked_model"
    assert dj.export(blend, folder)["largest_difference"] < 1e-5
    return folder


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Returns a stored model, and the texts and predictions that were stored with it."""
    root = tmp_path_factory.mktemp("stored")

    def opened(archive, name):
        with zipfile.ZipFile(STORED / f"{archive}.zip") as file:
            file.extractall(root, [n for n in file.namelist() if n.startswith(f"models/{name}/")])
            case = json.loads(file.read("expected.json"))["saved_models"][name]
        return dj.load(root / "models" / name), case

    return opened


def test_it_gives_the_models_results_and_abstentions(blend, package):
    export, texts = imported(package), [*TEXTS, *ODD, ["Who", "is", "it"]]
    wanted = blend.predict(texts, tree_stats=True, model_id=True)
    assert_same(export.predict(texts, tree_stats=True, model_id=True), wanted)
    reasons = {None, "empty_text", "unfamiliar", "low_confidence", "out_of_scope"}
    assert {result.get("reason") for result in wanted} == reasons
    assert_same(export.predict(texts, 0.99, top=2), blend.predict(texts, 0.99, top=2))
    assert (export.classes, export.id, export.task) == (blend.classes, blend.id, "classify")
    assert export.predict([]) == []


def test_a_text_of_any_length_up_to_the_limit_is_read_as_far_as_the_model_reads(package, caplog):
    [whole, cut] = imported(package).predict(["a " * 10_000, "a " * 10_000 + "a"])
    assert_allclose(probabilities([whole]), probabilities([cut]), atol=1e-3)
    assert "Texts cut to the model's 10000 words: 1" in caplog.text


@pytest.mark.parametrize(
    ("texts", "options"),
    [("one", {}), ([3], {}), (["a", "b" * 100_001], {}), (np.zeros((2, 2)), {}), ([], {"top": 0})],
)
def test_it_refuses_what_the_model_refuses_in_the_same_words(blend, package, texts, options):
    export = imported(package)
    with pytest.raises(dj.UserError) as wanted:
        blend.predict(texts, **options)
    with pytest.raises(export.UserError) as found:
        export.predict(texts, **options)
    assert str(found.value) == str(wanted.value)


def test_eight_threads_get_the_answers_of_one(package):
    export = imported(package)
    requests = [TEXTS[n : n + 1 + n % 5 * 20] for n in range(40)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert list(pool.map(export.predict, requests)) == list(map(export.predict, requests))


def test_a_caller_makes_the_calls_that_wait_for_a_thread_and_keeps_their_order(monkeypatch):
    def call(number):
        if number:
            released.set()
        return number, released.wait(10)

    released = threading.Event()
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr("depcnn_jax.inference.runtime.graphs._pool", lambda: pool)
        results = started([lambda n=n: call(n) for n in range(4)])
        assert list(results) == [(0, True), (1, True), (2, True), (3, True)]


def test_the_documented_app_gives_eight_clients_the_answers_of_one_call(package, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setitem(sys.modules, "questions_model", None)
    found = check_serving.check(str(package), str(QUICKSTART), requests=160, clients=8)
    assert found["largest_difference"] < 1e-5


def test_a_stream_reads_only_a_little_ahead(package):
    counter = itertools.count()
    results = imported(package).stream((f"who is {'he ' * 50} {n}" for n in counter), top=1)
    assert len(next(results)["probabilities"]) == 1 and next(counter) < 1000


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_it_answers_after_a_fork_with_no_jax_and_writes_nothing(package, tmp_path):
    script = f"""{NO_JAX}
import multiprocessing, os, asked_model as export
def refuse(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    assert not (event.startswith("socket.") or event == "os.mkdir" or writes), (event, arguments)
sys.addaudithook(refuse)
texts = {[*TEXTS, "Where is the nearest sttaion"]!r} * 3
wanted = export.predict(texts)
if not (child := os.fork()):
    os._exit(export.predict(texts) != wanted)
print(os.waitpid(child, 0)[1])
"""
    folders = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "DEPCNN_CACHE_DIR"], str(tmp_path))
    env = folders | {"PYTHONPATH": str(package), "OMP_NUM_THREADS": "2"}
    done = python("-B", "-c", script, env=env, cwd=tmp_path, timeout=120)
    assert done.stdout == "0\n" and not list(tmp_path.iterdir())


def test_its_command_answers_each_line_as_it_comes(blend, package):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-B", "-m", package.name, "--top=1"]
    with subprocess.Popen(command, cwd=package, **pipes) as process:
        process.stdin.write("\ufeffWho is José ?\r\n".encode())
        process.stdin.flush()
        first = process.stdout.readline()
        rest, log = process.communicate(b"\ncaf\xe9\n")
    wanted = blend.predict(["Who is José ?", ""], top=1)
    assert_same(found := json_lines((first + rest).decode()), wanted[: len(found)])
    assert found and process.returncode == 1
    assert log.startswith(b"error: standard input, line 3: the text is not utf-8; name its")


def test_its_command_reads_pairs_with_tabs_or_as_json():
    assert list(_values(["a\tb", " "], False, True)) == [["a", "b"], ("", "")]
    assert list(_values(['["a\\tb", "c"]'], True, True)) == [["a\tb", "c"]]
    with pytest.raises(dj.UserError, match="line 2 is no pair"):
        list(_values(["a\tb", "a b"], False, True))
    with pytest.raises(dj.UserError, match="line 1 is not JSON"):
        list(_values(["a b"], True, False))


def test_no_rare_word_is_readable_and_no_class_is_code(blend, package):
    contents = {path: path.read_bytes() for path in package.rglob("*") if path.is_file()}
    for path in package.rglob("*.npz"):
        with zipfile.ZipFile(path) as archive:
            contents[path] = b"".join(map(archive.read, archive.namelist()))
    assert blend.preprocessor.vocabulary.has(SECRET)
    assert not any(SECRET[-5:].encode() in content for content in contents.values())
    holders = {path.name for path, content in contents.items() if b"{{ 6 * 7 }}" in content}
    assert holders == {"README.md", "export.json"} and CODE in imported(package).classes
    assert f"\n    {json.dumps(CODE)}\n" in (package / "README.md").read_text("utf-8")
    assert "Llama 2" in (package / package.name / "NOTICE.txt").read_text("utf-8")


def test_it_ships_no_part_that_its_model_lacks(package):
    shipped = {path.stem for path in package.rglob("*.py")}
    assert {"predictor", "subword", "bags"} <= shipped
    others = {"permissions", "stanza_downloads", "question_rules", "pieces", "static", "cache"}
    assert not shipped & others


def test_no_shipped_file_needs_another_library_to_be_imported(tmp_path):
    parts = ["inference.runtime.transformer", "inference.runtime.static_vectors"]
    parts += ["inference.linear.baselines.questions"]
    parts += ["inputs.parsers.spacy_parser", "inputs.parsers.stanza_parser"]
    copy_source(tmp_path / "whole", [f"depcnn_jax.{part}" for part in parts])
    sources = "".join(path.read_text("utf-8") for path in tmp_path.rglob("*.py"))
    libraries = set(re.findall(r"(?m)^(?:import|from(?= \S+ import )) (\w+)", sources))
    assert libraries - sys.stdlib_module_names == {"whole", "numpy", "tokenizers"}


def test_eight_bits_halve_the_size_and_keep_the_answers(blend, package, tmp_path, cli):
    save(blend, tmp_path / "saved")
    write_csv("new.csv", ["question"], zip(TEXTS))
    flags = ["--input=new.csv", "--text_column=question"]
    status, out, _ = cli("export", "--model=saved", "--output=small_model", "--int8", *flags)
    summary = json.loads(out)
    assert status == 0 and summary["examples"] > len(TEXTS)
    assert 1e-5 < summary["largest_difference"] < 0.05
    size = sum(path.stat().st_size for path in package.rglob("*") if path.suffix != ".pyc")
    assert summary["megabytes"] * 1e6 < size / 2
    assert (
        "--text_column is for --input" in cli("export", "--model=saved", "--output=a", flags[1])[2]
    )


@pytest.mark.parametrize(
    ("archive", "name"),
    [("format1", "dtbcnn")]
    + [("format2", name) for name in ("duplicates", "rank", "multilabel", "regress", "ensemble")],
)
def test_a_stored_model_exports_with_its_predictions(stored, archive, name, tmp_path):
    model, case = stored(archive, name)
    dj.export(model, folder := tmp_path / f"old_{name}")
    export = imported(folder)
    results = export.predict(case["texts"])
    assert_same(results, (model := scrubbed(model)).predict(case["texts"]))
    for result, earlier in zip(results, case["predictions"], strict=True):
        # Its centres are rebuilt, so that they give no text away.
        assert_same([result | {"familiarity": None}], [earlier | {"familiarity": None}])
    assert not any('"where"' in path.read_text("utf-8") for path in folder.rglob("words.json"))
    assert export.threshold == model.threshold
    if name == "rank":
        candidates = [candidate for _, candidate in case["texts"]]
        assert_same(export.rank("a cat", candidates), model.rank("a cat", candidates))


def test_a_table_of_words_is_stored_in_eight_bits_too(tmp_path):
    table = np.random.default_rng(0).normal(size=(3, 6))
    lines = (f"{word} {' '.join(map(str, row))}\n" for word, row in zip("abC", table, strict=True))
    (tmp_path / "vectors.txt").write_text("".join(lines))
    dj.export(untrained(vectors=str(tmp_path / "vectors.txt")), tmp_path / "tabled", int8=True)
    _, found = imported(tmp_path / "tabled")._model.preprocessor.vocabulary.lookup([*"abC"])
    assert 1e-4 < abs(found - table).max() <= abs(table).max() / 254


def test_a_model_with_a_parser_brings_it_and_takes_trees_without_it(stanza_model, tmp_path):
    model = untrained(parser=stanza_model, encoder="dtbcnn", relations=3)
    with pytest.MonkeyPatch.context() as patch:  # A new process would spend seconds on PyTorch.
        patch.setattr(checking, "check", lambda *_: checking.Agreement(0, 0, 0, 1))
        dj.export(model, folder := tmp_path / "parsed")
    export, trees = imported(folder), model.parser.parse(TEXTS[:5])
    assert_same(export.predict(TEXTS[:5]), wanted := model.predict(TEXTS[:5]))
    assert export._model.parser.name.startswith(f"stanza:{folder}")
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert project["dependencies"][-1].startswith("stanza~=")

    fields = ("words", "parents", "relations", "tags")
    given = [trees[0], *({name: getattr(tree, name) for name in fields} for tree in trees[1:])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "stanza", None)
        assert_same(export.predict(given), wanted)
        with pytest.raises(export.UserError, match=r"stanza is not installed; .* or give trees"):
            export.predict(TEXTS[:1])
    with pytest.raises(export.UserError, match="text 1: expected a string or a tree"):
        export.predict([{"words": ["a"], "heads": [0]}])


@pytest.mark.parametrize(
    ("family", "task", "transformer", "settings"),
    [
        (
            "mpnet",
            "classify",
            {"tune": True, "best_window": True},
            {"encoder": "pooled", "members": 2},
        ),
        ("bert", "rank", {"joint": True}, {"encoder": "pooled"}),
        ("modernbert", "duplicates", {"tune": True}, {"encoder": "cnn"}),
        ("roberta", "classify", {}, {"encoder": "cnn"}),
    ],
)
def test_transformers(family, task, transformer, settings, tmp_path):
    """The export's own check has texts of several windows, odd ones and empty ones."""
    folder = save_tiny(
        tmp_path / "tiny", family, window=64, num_hidden_layers=1 + (family[1] == "o")
    )
    vectors = f"hf:{as_sentence_encoder(folder, {'pooling_mode': 'mean'}, 64)}"
    model = untrained(task, vectors, transformer=transformer, **settings)
    assert dj.export(model, tmp_path / family)["largest_difference"] < 1e-4
    if settings["encoder"] != "pooled":
        texts = [TEXTS[:2]] if task == "duplicates" else TEXTS[:2]
        model_results = model.predict(texts)
        with pytest.MonkeyPatch.context() as patch:  # Training asks it for the size of memory.
            patch.setitem(sys.modules, "psutil", None)
            assert_same(imported(tmp_path / family).predict(texts), model_results)
        return

    # As another language would run it.
    files = tmp_path / family / family / "model"
    tokenizer = Tokenizer.from_file(str(files / "tokenizer.json"))
    tokenizer.enable_padding(direction="left")
    examples = list(itertools.pairwise(TEXTS[:4])) if task == "rank" else TEXTS[:3]
    rows = tokenizer.encode_batch(examples)
    inputs = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    arrays = {name: np.array([getattr(r, field) for r in rows]) for name, field in inputs.items()}
    logits = Graph(files / "transformer.onnx")("logits", **arrays)
    odds = np.exp(logits / read_json(files / "export.json")["decoding"]["temperature"])
    wanted = probabilities(model.predict(examples))
    assert_allclose(odds / odds.sum(1, keepdims=True), wanted, atol=1e-4)
    assert np.ptp(wanted[:, 0]) > 1e-3


def test_a_researchers_encoder_exports_unless_it_uses_what_has_no_translation(registries, tmp_path):
    @dj.register_encoder("gated")
    class Gated(dj.Encoder):
        @nn.compact
        def __call__(self, rows, batch, train=False):
            words = nn.Dense(4)(rows)[batch.index]
            heads = jnp.where(batch.parents[:, None] >= 0, words[batch.parents], 0)
            gated = self.gate(heads) * words
            return dj.k_slot_pool(gated, batch.segments, batch.texts).reshape(batch.texts, -1)

        def gate(self, heads):
            return nn.sigmoid(heads)

    @dj.register_encoder("spectral")
    class Spectral(Gated):
        def gate(self, heads):
            return jnp.fft.fft(heads).real

    model = untrained(encoder="gated", parser="given")
    assert dj.export(model, tmp_path / "gated")["largest_difference"] < 1e-5
    with pytest.raises(dj.UserError, match="cannot export the encoder spectral, which uses JAX's"):
        dj.export(untrained(encoder="spectral"), tmp_path / "spectral")
    assert [path.name for path in tmp_path.iterdir()] == ["gated"]


def test_an_export_that_differs_from_its_model_is_not_written(stored, tmp_path, monkeypatch):
    model, write = stored("format2", "svm_chars")[0], files.write_model
    other = model.replace(fitted_task=model.fitted_task.replace(temperature=7.0))
    monkeypatch.setattr(files, "write_model", lambda _, *rest: write(other, *rest))
    with pytest.raises(dj.UserError, match="failed its check, as its results differ"):
        dj.export(model, tmp_path / "wrong")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "cannot be a Python package's name") for name in ("my-model", "2x", "class", "é")),
        *((name, "would shadow") for name in ("json", "NumPy", "tokenizers", "google", "pyyaml")),
    ],
)
def test_a_bad_name_is_refused_before_the_model_is_opened(name, message, tmp_path):
    with pytest.raises(dj.UserError, match=message):
        dj.export("absent", tmp_path / name)


def test_other_refusals_name_the_part_and_lose_nothing(stored, package, registries, tmp_path):
    with pytest.raises(dj.UserError, match="which is in use; name a new folder"):
        dj.export("absent", package)
    with pytest.raises(dj.UserError, match="cannot export paragraph_vectors"):
        dj.export(stored("format2", "paragraph_vectors")[0], tmp_path / "vectors")
    dj.register_task("mine")(type("Mine", (TASKS["classify"],), {}))
    with pytest.raises(dj.UserError, match="cannot export the task mine"):
        dj.export(untrained("mine"), tmp_path / "mine")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("network", "int8"), [("dtbcnn", False), ("pooled", False), ("pooled", True)]
)
def test_networks_that_read_marked_spans(network, int8, tmp_path):
    """test_span_models.py has the blend. Here a tree's features, or a transformer, carry marks."""
    texts = ["<e1>what</e1> is <e2>it</e2> ?", "<e2>what</e2> is <e1>it</e1> ?"]
    if network == "pooled":
        folder = save_tiny(tmp_path / "tiny", window=64, num_hidden_layers=1)
        model = untrained(
            "classify_spans", f"hf:{folder}", encoder=network, transformer={"tune": True}
        )
    else:
        model = untrained("classify_spans", parser="given", encoder=network)
        tree, marks = dj.Tree(["what", "is", "it"], [1, -1, 1]), ([1, 0, 0], [0, 0, 1])
        texts = [tree.with_features({"span1": a, "span2": b}) for a, b in (marks, marks[::-1])]
    name = f"spans_{network}_{int8}".lower()
    assert dj.export(model, tmp_path / name, int8=int8)["examples"] > 50
    wanted, found = model.predict(texts), imported(tmp_path / name).predict(texts)
    assert [result["span"] for result in found] == ["what", "it"]
    assert_allclose(probabilities(found), probabilities(wanted), atol=0.05 if int8 else 1e-4)
    assert np.ptp(probabilities(found)[:, 0]) > 1e-3
