"""Which of a checkpoint's files are read, what they may say, and what the hub's cache may lack."""

import json
import logging
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers as hf
from loopback_hub import loopback_hub
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from tiny_transformers import DIM, as_sentence_encoder, save_tiny

import depcnn_jax as dj
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.settings import TransformerSettings
from depcnn_jax.support.storage import digest, read_json, write_json
from depcnn_jax.transformer import hub

NAME, COMMIT = "org/encoder", "a" * 40
BY_AUTO_MODEL = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
SENTENCE_MODEL = "config_sentence_transformers.json"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Pools its first piece, reads 16 at once, and has a dense layer."""
    folder = save_tiny(tmp_path_factory.mktemp("encoder"), num_hidden_layers=1)
    as_sentence_encoder(folder, {"pooling_mode": "cls"}, 16, "Dense", "Normalize")
    (folder / "2_Dense").mkdir()
    dense = {"out_features": DIM, "bias": True, "activation_function": "torch.nn.Tanh"}
    write_json(folder / "2_Dense" / "config.json", dense)
    weights = {"linear.weight": torch.eye(DIM), "linear.bias": torch.ones(DIM)}
    save_file(weights, folder / "2_Dense" / "model.safetensors")
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


def edit(path, **changes):
    write_json(path, (read_json(path) if path.exists() else {}) | changes)


def assert_same(one, other):
    assert one.architecture == other.architecture and (one.table == other.table).all()
    np.testing.assert_equal(one.read_weights(), other.read_weights())


@pytest.fixture
def served(folder, cache, tmp_path, monkeypatch):
    """A hub on loopback, with a cache as `AutoModel` leaves it. It fails with any `status`."""

    def content_of(address):
        path = folder / address.partition(f"/resolve/{COMMIT}/")[2]
        names = [str(file.relative_to(folder)) for file in folder.rglob("*.*")]
        listing = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
        return path.read_bytes() if path.is_file() else json.dumps(listing).encode()

    repository = tmp_path / "hub" / "models--org--encoder"
    (repository / "snapshots" / COMMIT).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(COMMIT)
    for file in BY_AUTO_MODEL:
        shutil.copy(folder / file, repository / "snapshots" / COMMIT)
    monkeypatch.setattr("time.sleep", lambda seconds: None)  # The client waits, and retries.
    with loopback_hub(content_of, COMMIT, tmp_path / "hub") as server:
        yield server


@pytest.mark.parametrize("fault", ["offline", 429])
def test_a_partial_download_is_an_error_until_the_hub_answers(served, folder, fault):
    def connect(is_up):
        served.status = 200 if is_up or fault == "offline" else fault
        is_offline = not is_up and fault == "offline"
        huggingface_hub.constants.HF_HUB_OFFLINE = is_offline  # The fixture restores it.

    connect(False)
    message = r"only partly downloaded.* whether it has modules\.json.* when the hub can be reached"
    with pytest.raises(dj.UserError, match=message):
        dj.load_transformer(NAME)
    with pytest.raises(dj.UserError, match=message):
        open_embedder(f"hf:{NAME}", transformer=TransformerSettings(reads="words"))
    connect(True)
    assert hub.has(NAME, "modules.json")
    connect(False)
    with pytest.raises(dj.UserError, match=r"cannot fetch its modules\.json"):
        dj.load_transformer(NAME)

    connect(True)
    whole = dj.load_transformer(NAME)
    assert (whole.architecture.pooling, whole.architecture.window) == ("cls", 16)
    assert_same(whole, dj.load_transformer(str(folder)))
    connect(False)  # What it lacks is now known, so it can be converted again.
    assert_same(dj.load_transformer(NAME, prompt="ask: "), whole)


def test_an_earlier_releases_conversion_serves_only_the_runs_that_began_with_it(
    served, folder, cache, tmp_path
):
    partial = dj.load_transformer(str(hub.config_file(NAME).parent))
    shutil.copytree(partial.path, cache / "transformers" / digest([1, COMMIT, ""]))
    assert dj.load_transformer(NAME).architecture.pooling == "cls"
    assert dj.load_transformer(NAME, prompt="by_name").architecture.pooling == "mean"


@pytest.mark.parametrize(
    ("file", "change"),
    [
        ("config.json", {"rope_scaling": {"rope_type": "linear", "factor": 2}}),
        ("config.json", {"use_task_id": False}),
        ("config.json", {"is_decoder": True}),
        ("2_Dense/config.json", {"use_residual": True}),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}),
        ("1_Pooling/config.json", {"skip_first": 2}),
        (SENTENCE_MODEL, {"truncate_dim": 8}),
        ("sentence_bert_config.json", {"module_output_name": "sentence_embedding"}),
        ("tokenizer_config.json", {"word_tokenizer_type": "mecab"}),
    ],
)
def test_a_field_that_is_not_computed_is_refused_by_name(folder, file, change):
    edit(folder / file, **change)
    with pytest.raises(dj.UserError, match=f"has {min(change)}=.* in {file}, which is not"):
        dj.load_transformer(str(folder))


def test_modernberts_scaled_positions_are_refused_in_either_form(tmp_path):
    hf.ModernBertConfig().save_pretrained(tmp_path)
    config, scaling = read_json(tmp_path / "config.json"), {"rope_type": "linear", "factor": 2.0}
    scaled = {kind: rope | scaling for kind, rope in config["rope_parameters"].items()}
    for change in ({"rope_scaling": scaling}, {"rope_parameters": scaled}):
        write_json(tmp_path / "config.json", config | change)
        with pytest.raises(dj.UserError, match=r"has rope_(scaling|type)="):
            dj.load_transformer(str(tmp_path))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: [*m[:2], m[3], m[2]], "the modules Transformer, Pooling, Normalize, Dense"),
        (lambda m: [*m[:2], m[2] | {"type": "theirs.Dense"}], "Pooling, theirs.Dense"),
        (lambda m: [m[0], m[2]], "the modules Transformer, Dense"),
        (lambda m: [m[0], m[1] | {"path": "gone"}], "has no gone/config.json"),
    ],
)
def test_modules_of_another_kind_or_order_are_refused(folder, change, message):
    write_json(folder / "modules.json", change(read_json(folder / "modules.json")))
    with pytest.raises(dj.UserError, match=message):
        dj.load_transformer(str(folder))


def test_stray_weights_and_fields_that_change_nothing_are_ignored(original, folder):
    weights = load_file(folder / "model.safetensors")
    save_file({name: -value for name, value in weights.items()}, folder / "model_old.safetensors")
    edit(folder / "config.json", rope_scaling=None, _num_labels=2, output_past=True)
    edit(folder / SENTENCE_MODEL, truncate_dim=None, model_type="SentenceTransformer")
    edit(folder / "2_Dense" / "config.json", use_residual=False)
    assert_same(dj.load_transformer(str(folder)), dj.load_transformer(str(original)))


@pytest.mark.parametrize("reads", ["text", "words"])
def test_no_weight_is_ever_drawn_at_random(folder, reads):
    def opened():
        return open_embedder(f"hf:{folder}", transformer=TransformerSettings(reads=reads))

    weights = load_file(folder / "model.safetensors")
    del weights["pooler.dense.weight"]  # No word's state needs it.
    save_file(weights, folder / "model.safetensors")
    assert opened().dim == DIM
    del weights["embeddings.position_embeddings.weight"]
    save_file(weights, folder / "model.safetensors")
    with pytest.raises(dj.UserError, match=r"lacks weights .* such as embeddings\.position_emb"):
        opened()
    edit(folder / "config.json", auto_map={"AutoModel": "theirs.Model"})
    with pytest.raises(dj.UserError, match="comes with code of its own"):
        opened()


@pytest.mark.parametrize(
    ("name", "files", "wanted"),
    [
        ("bert_e5_bs32", {}, ""),
        ("e5", {"README.md": '# Each input text should start with "query: " or "x".'}, "query: "),
        ("me5-small", {SENTENCE_MODEL: '{"prompts": {"query": "q: ", "document": "d: "}}'}, "q: "),
        ("my-e5-base", {SENTENCE_MODEL: '{"prompts": {"query": "", "document": ""}}'}, ""),
    ],
)
def test_the_prompt_comes_from_the_files_and_is_logged(folder, name, files, wanted, caplog):
    folder = folder.rename(folder.with_name(name))
    for file, text in files.items():
        (folder / file).write_text(text)
    with caplog.at_level(logging.INFO, "depcnn_jax"):
        assert dj.load_transformer(str(folder)).tokenizer.prompt == wanted
    assert f"reads {repr(wanted) if wanted else 'no prompt'} before each text" in caplog.text
    for prompt in ("", "topic: "):
        options = TransformerSettings(tune=True, prompt=prompt)
        embedder = open_embedder(f"hf:{folder}", transformer=options)
        assert embedder.pretrained.tokenizer.prompt == prompt


def test_the_tokenizers_case_is_that_of_transformers_where_its_files_disagree(folder):
    edit(folder / "tokenizer_config.json", do_lower_case=False)
    theirs = hf.AutoTokenizer.from_pretrained(folder).encode("Who who", add_special_tokens=False)
    assert dj.load_transformer(str(folder)).tokenizer.ids(["Who who"]) == [theirs]
    assert theirs[0] != theirs[-1]


def test_camembert_loads_though_its_tokenizer_has_a_special_piece_past_its_table(tmp_path):
    tokenizer = hf.AutoTokenizer.from_pretrained(save_tiny(tmp_path, "camembert"))
    tokenizer.add_special_tokens({"extra_special_tokens": ["<mask>NOTUSED"]})
    tokenizer.save_pretrained(tmp_path)
    model, ours = hf.AutoModel.from_pretrained(tmp_path), dj.load_transformer(str(tmp_path))
    assert len(tokenizer) > len(ours.table)
    states = model(**tokenizer("Où est le café ?", return_tensors="pt")).last_hidden_state
    assert_allclose(ours.embed(["Où est le café ?"]), states.detach().mean(1), atol=1e-5)

    tokenizer.add_tokens(["café"])  # A text can have this one.
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(dj.UserError, match="more pieces than its table"):
        dj.load_transformer(str(tmp_path))


def test_the_remedy_for_pickled_weights_works(tmp_path):
    folder = save_tiny(tmp_path / "old", num_hidden_layers=1)
    wanted = dj.load_transformer(str(folder))
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(dj.UserError, match=r"only as a pickle.* with transformers, call save_pre"):
        dj.load_transformer(str(folder))
    for kind in (hf.AutoModel, hf.AutoTokenizer):
        kind.from_pretrained(folder).save_pretrained(tmp_path / "new")
    assert_same(dj.load_transformer(str(tmp_path / "new")), wanted)
