"""The Flax transformers against PyTorch's: outputs, gradients, pooling, and what is refused."""

import os
import shutil

import check_transformers
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers as hf
from flax import traverse_util
from numpy.testing import assert_allclose
from safetensors.torch import load_file, save_file
from tiny_transformers import DIM, as_sentence_encoder, save_tiny

import depcnn_jax as dj
from depcnn_jax.support.storage import read_json, write_json
from depcnn_jax.transformer import checkpoints
from depcnn_jax.transformer.modules import relative_buckets

FAMILIES = ["bert", "roberta", "xlm-roberta", "distilbert", "mpnet", "modernbert"]
TEXTS = ["Who wrote it?", "Why isn't the café open , and what is 🙂 ?" * 2, "How", "Where is Rome?"]
PAIRS = list(zip(TEXTS, reversed(TEXTS), strict=True))


def states_in_torch(folder, texts):
    tokenizer, model = (
        hf.AutoTokenizer.from_pretrained(folder),
        hf.AutoModel.from_pretrained(folder),
    )
    with torch.no_grad():
        return [model(**tokenizer(t, return_tensors="pt")).last_hidden_state[0] for t in texts]


@pytest.mark.parametrize("family", FAMILIES)
def test_states_logits_and_gradients_equal_pytorchs(family, tmp_path):
    folder = save_tiny(tmp_path / "model", family, window=128, labels="abc")
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    theirs = hf.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    inputs = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    output, labels = theirs(**inputs, output_hidden_states=True), np.array([0, 1, 2, 0])
    torch.nn.functional.cross_entropy(output.logits, torch.tensor(labels)).backward()

    ours = dj.load_transformer(str(folder))
    params, classifier = ours.read_weights()
    vectors, pieces = ours.pack(PAIRS)
    assert len(pieces.segments) < len(PAIRS)  # So some row holds several sequences.

    def loss(params, classifier, vectors):
        module = ours.module.bind({"params": params})
        states = module(vectors, pieces)
        logits = module.pool(states, pieces, 4) @ classifier["kernel"] + classifier["bias"][None]
        return -jax.nn.log_softmax(logits)[jnp.arange(4), labels].mean(), (states, logits)

    differentiate = jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))
    (grads, head_grads, vector_grads), (states, logits) = differentiate(params, classifier, vectors)
    assert_allclose(logits, output.logits.detach(), atol=1e-4)
    table_grads = np.zeros_like(ours.table)
    for number, is_piece in enumerate(inputs["attention_mask"].bool()):
        places = pieces.segments.ravel() == number
        wanted = output.hidden_states[-1][number, is_piece].detach()
        assert_allclose(np.asarray(states)[places], wanted, atol=1e-4)
        np.add.at(
            table_grads, inputs["input_ids"][number, is_piece], np.asarray(vector_grads)[places]
        )

    # Saved in place of the weights, PyTorch's gradients come back under our names.
    gradients = shutil.copytree(folder, tmp_path / "gradients")
    by_name = {name: weight.grad for name, weight in theirs.named_parameters()}
    save_file({k: v for k, v in by_name.items() if v is not None}, gradients / "model.safetensors")
    wanted = checkpoints.read_weights(str(gradients), checkpoints.describe(str(gradients)))
    found = traverse_util.flatten_dict(grads | {"classifier": head_grads}, sep="/")
    assert {*found, "table"} == set(wanted) and len(found) > 12
    for name, gradient in (found | {"table": table_grads}).items():
        assert np.abs(wanted[name]).max() > 1e-4, name
        assert_allclose(gradient, wanted[name], atol=1e-5, rtol=1e-4, err_msg=name)


def test_a_real_sentence_encoder_equals_pytorchs():
    if not os.environ.get("DEPCNN_TEST_ALL"):
        pytest.skip("it downloads a model; set DEPCNN_TEST_ALL")
    name = "sentence-transformers/all-MiniLM-L6-v2"
    ours = check_transformers.our_states(name, "float32")
    assert_allclose(ours, check_transformers.their_states(name, "float32"), atol=1e-4, rtol=0)
    architecture = dj.load_transformer(name).architecture
    assert (architecture.window, architecture.pooling) == (256, "mean")


def test_every_distance_has_mpnets_bucket():
    offsets = torch.arange(300)[None] - torch.arange(300)[:, None]
    wanted = hf.models.mpnet.modeling_mpnet.MPNetEncoder.relative_position_bucket(offsets)
    assert (relative_buckets(300, 32) == wanted.numpy()).all()


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("bert"), window=128, num_hidden_layers=1)
    return folder, [states.numpy() for states in states_in_torch(folder, TEXTS)]


@pytest.mark.parametrize(
    ("config", "by_hand"),
    [
        ({"pooling_mode_mean_tokens": True, "include_prompt": True}, lambda s: s.mean(0)),
        ({"pooling_mode_mean_tokens": False, "pooling_mode_cls_token": True}, lambda s: s[0]),
        ({"pooling_mode": "max"}, lambda s: s.max(0)),
        ({"pooling_mode_lasttoken": True}, lambda s: s[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda s: s.sum(0) / len(s) ** 0.5),
        ({"pooling_mode": ["weightedmean"]}, lambda s: np.average(s, 0, range(1, len(s) + 1))),
    ],
)
def test_a_sentence_encoder_pools_as_it_says(bert, tmp_path, config, by_hand):
    folder = as_sentence_encoder(shutil.copytree(bert[0], tmp_path / "model"), config, 100)
    ours = dj.load_transformer(str(folder))
    assert ours.architecture.window == 100
    assert_allclose(ours.embed(TEXTS), list(map(by_hand, bert[1])), atol=1e-5)


def test_a_sentence_encoder_has_its_dense_layer_and_its_prompt(bert, tmp_path):
    folder = shutil.copytree(bert[0], tmp_path / "model")
    as_sentence_encoder(folder, {"pooling_mode": "cls"}, 100, "Dense", "Normalize")
    (folder / "2_Dense").mkdir()
    activation = "torch.nn.modules.activation.Tanh"
    config = {"out_features": 5, "bias": True, "activation_function": activation}
    write_json(folder / "2_Dense" / "config.json", config)
    weights = {"linear.weight": torch.randn(5, DIM) / 8, "linear.bias": torch.randn(5)}
    save_file(weights, folder / "2_Dense" / "model.safetensors")
    prompts = {"prompts": {"ask": "what: "}, "default_prompt_name": "ask"}
    write_json(folder / "config_sentence_transformers.json", prompts)

    first = torch.stack([s[0] for s in states_in_torch(folder, [f"what: {t}" for t in TEXTS])])
    wanted = torch.tanh(first @ weights["linear.weight"].T + weights["linear.bias"])
    assert_allclose(dj.load_transformer(str(folder)).embed(TEXTS), wanted, atol=1e-5)


def test_older_and_smaller_checkpoints_give_the_same(bert, tmp_path):
    """This one has only vocab.txt, TensorFlow's names, a prefix, two shards and bfloat16."""
    folder = shutil.copytree(bert[0], tmp_path / "model")
    weights = {k: v.bfloat16() for k, v in load_file(folder / "model.safetensors").items()}
    save_file(
        {name: value.float() for name, value in weights.items()}, folder / "model.safetensors"
    )
    wanted = dj.load_transformer(str(folder)).embed(TEXTS)

    vocabulary = read_json(folder / "tokenizer.json")["model"]["vocab"]
    (folder / "vocab.txt").write_text("\n".join(sorted(vocabulary, key=vocabulary.get)), "utf-8")
    for name in ("tokenizer.json", "model.safetensors"):
        (folder / name).unlink()
    renamed = [
        (
            "bert." + name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"),
            value,
        )
        for name, value in weights.items()
    ]
    for shard in (0, 1):
        save_file(dict(renamed[shard::2]), folder / f"model-{shard}.safetensors")
    places = {name: f"model-{n % 2}.safetensors" for n, (name, _) in enumerate(renamed)}
    write_json(folder / "model.safetensors.index.json", {"weight_map": places})
    assert (dj.load_transformer(str(folder)).embed(TEXTS) == wanted).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5"}, "is of the type t5, so it cannot run in Flax; name a BERT, "),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type='relative_key' in"),
        ({"auto_map": {"AutoModel": "theirs.Model"}}, "code of its own"),
        ({"hidden_act": "mish"}, "the activation mish"),
        ({"intermediate_size": 47}, r"intermediate.dense has the shape \(.*48"),
        ({"num_hidden_layers": 2}, r"lacks weights .* such as encoder\.layer\.1"),
    ],
)
def test_what_would_be_computed_wrongly_is_refused(bert, tmp_path, change, message):
    folder = shutil.copytree(bert[0], tmp_path / "model")
    write_json(folder / "config.json", read_json(folder / "config.json") | change)
    with pytest.raises(dj.UserError, match=message):
        dj.load_transformer(str(folder))
