"""Runs with a transformer in the network, on a tiny one with random weights."""

import collections
import concurrent.futures
import csv
import dataclasses
import functools
import pickle
import shlex
import shutil
import sys

import jax
import numpy as np
import optax
import pytest
from helpers import json_lines, probabilities, questions, small_config, topic_pairs, write_csv
from numpy.testing import assert_allclose
from tiny_transformers import DIM, as_sentence_encoder, save_tiny

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.fine_tuning import initial_params
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.experiments.fitting.networks import training_set
from depcnn_jax.experiments.fitting.precision import with_chosen_dtype
from depcnn_jax.experiments.reporting.advice import MULTILINGUAL
from depcnn_jax.inference.building import build_network
from depcnn_jax.inputs.embedders.transformer import PieceEmbedder
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.support.storage import read_json, read_json_lines
from depcnn_jax.training import trainer as trainers
from depcnn_jax.training.settings import TrainSettings

TEXTS = ["Who wrote Hamlet?", "Where is the nearest station?"]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = save_tiny(tmp_path_factory.mktemp("tiny"), window=64, noise=0.02, num_hidden_layers=1)
    return f"hf:{as_sentence_encoder(folder, {'pooling_mode': 'mean'}, 64)}"


@pytest.fixture(scope="module")
def cross_encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cross")
    return f"hf:{save_tiny(folder, window=64, labels=['score'], num_hidden_layers=1)}"


def tuned(vectors, changes=None, recipe="transformer"):
    own = {"vectors": vectors, "parser": "chain", "model.embedding": "static"}
    own |= {"transformer.tune": True, "transformer.learning_rate": 0.01, "train.average": 0.5}
    return small_config(own | (changes or {}), recipe)


def pair_config(name, vectors, folder, changes=None):
    config = dj.load_config(f"{name}:transformer")
    header = ["query", "candidate"] if name == "rank" else ["text1", "text2"]
    config.data.train = write_csv(folder / "pairs.csv", [*header, "label"], topic_pairs())
    config.review.update(baseline=False, errors=0)
    config.update_from_flattened_dict({"vectors": vectors, "train.epochs": 1} | (changes or {}))
    return config


@pytest.fixture(scope="module")
def run(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned") / "run"
    dj.train_and_evaluate(tuned(tiny, {"train.epochs": 3}), folder)
    return folder


def weights_of(folder):
    return dj.load(folder).networks.members[0]["transformer"]


def largest_change(before, after):
    return max(jax.tree.leaves(jax.tree.map(lambda a, b: float(abs(a - b).max()), before, after)))


def test_it_learns_and_its_folder_needs_nothing_else(run, tiny, cache, tmp_path, monkeypatch):
    assert read_json(run / "metrics.json")["test"]["accuracy"] > 0.4  # Chance is 1/6.
    assert largest_change(weights_of(run), dj.load_transformer(tiny).params) > 0.01
    shutil.rmtree(cache)
    for library in ("torch", "transformers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, library, None)
    model = dj.load(shutil.copytree(run / "model", tmp_path / "moved"))
    saved = read_json_lines(run / "predictions.jsonl")
    found = model.predict([row["text"].split() for row in saved] + [""])
    assert_allclose(probabilities(found[:-1]), probabilities(saved), atol=1e-5)
    assert found[-1]["reason"] == "empty_text" and 0 < found[0]["familiarity"] < 1
    assert "The model holds the transformer" in (run / "model" / "NOTICE.txt").read_text()


def test_a_result_is_the_head_on_the_pooled_vector_whatever_the_batch_or_thread(run):
    model = dj.load(run)
    head, vectors = model.networks.members[0]["head"]["output"], model.embed([*TEXTS, ""])
    assert_allclose(np.linalg.norm(vectors, axis=1), [DIM**0.5, DIM**0.5, 0], rtol=1e-5)
    logits = vectors[:2] @ head["kernel"] + head["bias"][None]
    wanted = jax.nn.softmax(logits / model.fitted_task.temperature)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda text: model.predict([text])[0], TEXTS * 4))
    assert_allclose(probabilities(alone), np.tile(wanted, (4, 1)), atol=1e-5)

    # The end of a text that is far past the window still counts.
    one, other = model.embed([f"{'what is it ' * 60}{text}" for text in TEXTS])
    assert np.abs(one - other).max() > 1e-3


def test_the_contributions_add_up_to_what_the_words_add_to_the_log_odds(run):
    model = dj.load(run)
    # The tokenizer's training takes no seed, so which of these the tiny model learns best varies.
    asked = ["Who wrote Hamlet?", "Where is it?", "When is it?", "Why is that?"]
    question = max(asked, key=lambda one: sum(model.explain([one])[0].texts[0].contributions))
    [explanation] = model.explain([question])
    texts = model.preprocessor.read(model.parser.parse_groups([[question]]))
    [(([vectors], packed), _)] = model.networks.featurize(texts)
    wordless, links = vectors.copy(), packed.pieces.links
    wordless[links.pieces[links.words >= 0]] = 0
    full, faded = (
        model.networks.forward(model.networks.params, ([rows], packed))[:1]
        for rows in (vectors, wordless)
    )
    gain = model.fitted_task.explained(full, full) - model.fitted_task.explained(faded, full)
    [text] = explanation.texts
    assert list(text.words) == [*question.removesuffix("?").split(), "?"] and gain > 1
    assert sum(text.contributions) == pytest.approx(float(gain[0]), rel=0.02)
    assert np.argmax(text.contributions) == 0


def test_a_run_records_the_precision_that_auto_chose(run):
    description = read_json(run / "config.json")
    assert description["config"]["train"]["dtype"] == "auto"
    [origin] = description["provenance"]
    assert origin["dtype"] == with_chosen_dtype(TrainSettings(dtype="auto"), True).dtype


def test_a_run_that_stops_within_an_epoch_resumes_exactly(run, tiny, tmp_path, monkeypatch):
    config, calls, start = tuned(tiny, {"train.epochs": 3}), [], trainers.Trainer.start_steps
    config.job.checkpoint_seconds = 0.0

    def failing(self, stack, steps):
        calls.append(steps)
        if len(calls) == 4:
            raise KeyboardInterrupt
        start(self, stack, steps)

    monkeypatch.setattr(trainers.Trainer, "start_steps", failing)
    with pytest.raises(KeyboardInterrupt):
        dj.train_and_evaluate(config, tmp_path / "run")
    dj.train_and_evaluate(config, tmp_path / "run")
    assert max(calls) <= 8 and sum(calls[:3]) % 10  # Calls are short, and an epoch has 10 steps.
    assert largest_change(weights_of(run), weights_of(tmp_path / "run")) == 0


def test_a_tuned_model_is_continued_under_any_recipe_or_frozen(run, tmp_path):
    for name, changes in {"tuned": {}, "frozen": {"train.freeze_encoder": True}}.items():
        config = tuned("", {"init_from": str(run), "train.epochs": 1} | changes)
        config.transformer.tune, config.train.warmup_epochs = False, 0.0
        rows = [(" ".join(q.text.words) + " now", q.label) for q in questions()[::3]]
        config.data.train = write_csv(tmp_path / "more.csv", ["text", "label"], rows)
        assert dj.train_and_evaluate(config, tmp_path / name)["test"]["accuracy"] > 0.33
    assert 0 < largest_change(weights_of(run), weights_of(tmp_path / "tuned")) < 0.002
    assert largest_change(weights_of(run), weights_of(tmp_path / "frozen")) == 0


def test_the_default_recipe_continues_a_tuned_model_with_no_dropout_or_word_table(run):
    config = dj.load_config("classify")
    config.init_from, config.data.train = str(run), "more.csv"
    assert run_settings(config).model == dj.load(run).preprocessor.settings


@pytest.mark.parametrize("optimizer", ["adam", "lazy_adam"])
def test_a_large_table_of_word_vectors_is_trained_beside_it(tiny, optimizer, tmp_path):
    changes = {"model.embedding": "non_static", "train.optimizer": optimizer}
    changes |= {"train.batch_size": 4, "train.epochs": 1, "transformer.learning_rate": 0.002}
    dj.train_and_evaluate(tuned(tiny, changes, "depcnn"), tmp_path)
    assert abs(dj.load(tmp_path).networks.members[0]["embedding"]["offsets"]).max() > 0.01
    assert largest_change(weights_of(tmp_path), dj.load_transformer(tiny).params) > 0.002


def test_it_learns_the_labels_of_nodes(tiny, tmp_path):
    words = ["who", "where"]
    lines = [
        f"({last} ({first} {words[first]}) ({last} (x {n}) ({last} {words[last]})))\n"
        for n, (first, last) in enumerate(np.random.default_rng(0).integers(2, size=(128, 2)))
    ]
    (tmp_path / "a.trees").write_text("".join(lines))
    config = dj.load_config("classify_nodes:transformer")
    config.vectors, config.model.filters = tiny, 8
    config.data.update(train=str(tmp_path / "a.trees"), check_labels=False)
    config.train.update(epochs=15, learning_rate=0.05, average=0.0)
    config.review.update(baseline=False, errors=0)
    dj.train_and_evaluate(config, tmp_path / "run")
    rows = dj.load(tmp_path / "run").predict([read_brackets(line) for line in lines])
    assert [row["nodes"][0]["prediction"] for row in rows] == [line[4] for line in lines]


def test_one_long_text_does_not_widen_every_batch(run):
    preprocessor = dj.load(run).preprocessor
    trees = dj.parse(["who is it"] * 999 + ["who " * 600], "chain")
    short, mixed = (
        preprocessor.encode(list(zip(some))).usual_capacity(32, 1, compile_steps=3000)
        for some in (trees[:-1], trees)
    )
    assert mixed.shapes[0].pieces < 1.5 * short.shapes[0].pieces


def test_texts_that_it_cannot_read_do_not_match_and_are_warned_of(cli, tiny, caplog):
    write_csv("faq.csv", ["question", "answer"], [["猫 狗", "a"]])
    write_csv("new.csv", ["text"], [["火 车"], ["猫 狗"]])
    printed = cli("answer", "--faq=faq.csv", "--input=new.csv", f"--model={tiny}")[1]
    assert [row["answer"] for row in json_lines(printed)] == [None, "a"]

    PieceEmbedder(dj.load_transformer(tiny), "").log_coverage(collections.Counter(猫=1, who=3))
    assert "cannot read 25% of the words" in caplog.text


def test_one_string_is_not_taken_for_a_list_of_texts(tiny):
    with pytest.raises(dj.UserError, match="pass a list"):
        dj.load_transformer(tiny).embed("who is it")


@pytest.fixture(scope="module")
def one_step(tiny):
    """Returns the change of the parameters in one step of SGD on all examples, with no dropout."""
    changes = {"transformer.dropout": 0.0, "train.optimizer": "sgd", "train.batch_size": 12}
    changes |= {"train.warmup_epochs": 0.0, "train.dtype": "float32"}
    inputs = Inputs(run_settings(tuned(tiny, changes)))
    train, _, _ = inputs.encode((parts := inputs.splits())._replace(train=parts.train[::24][:12]))
    task = inputs.fit_task(train.examples)
    network = build_network(train.texts.preprocessor, task.head(inputs.settings.model))
    data = training_set(task, train)
    params = initial_params(network, train, data, 0)

    def step(rate=0.1, remat=False, **changes):
        settings = dataclasses.replace(inputs.settings.train, learning_rate=0.1, **changes)
        transformer = network.transformer.clone(remat=remat)
        trainer = trainers.Trainer(
            network.clone(transformer=transformer),
            params,
            data,
            settings,
            0,
            part_rates={"transformer": rate},
        )
        trainer.run_epoch(1)
        return jax.tree.map(np.subtract, trainer.params(), params)

    return step


def test_the_transformer_has_a_rate_of_its_own(one_step):
    usual, doubled = one_step(), one_step(rate=0.2)
    assert largest_change(usual["head"], doubled["head"]) == 0
    twice = optax.tree.scale(2, usual["transformer"])
    assert (
        largest_change(twice, doubled["transformer"])
        < 1e-6
        < 1e-3
        < largest_change(twice, usual["transformer"])
    )


def test_accumulation_rematerialization_and_bfloat16_take_the_same_step(one_step):
    usual, size = (step := one_step()), optax.tree.norm(step)
    assert largest_change(usual, one_step(micro_batches=5, remat=True)) < 1e-6
    assert 1e-4 < optax.tree.norm(optax.tree.sub(usual, one_step(dtype="bfloat16"))) / size < 0.1


def test_long_texts_are_passed_in_micro_batches_by_default(tiny):
    pretrained = dj.load_transformer(tiny)
    base = dataclasses.replace(
        pretrained.architecture, dim=768, layers=12, heads=12, feed_forward=3072
    )
    inputs = Inputs(run_settings(tuned(tiny)))
    train, _, _ = inputs.encode(inputs.splits())
    network = build_network(train.texts.preprocessor, inputs.task.head(inputs.settings.model))
    network = network.clone(transformer=network.transformer.clone(architecture=base))
    long = train.texts.preprocessor.encode(list(zip(dj.parse(["who " * 500] * 40, "chain"))))
    passes = [
        trainers.micro_batches(network.activation_bytes(data, 32, 1))
        for data in (train.texts.dataset, long)
    ]
    assert passes[0] == 1 and passes[1] >= (3 if trainers.on_accelerator() else 20)


@pytest.mark.parametrize("encoder", ["dtbcnn", "depcnn"])
def test_any_encoder_reads_its_words_states_and_trains_them(tiny, encoder, tmp_path):
    """Here the two texts of a pair have an encoder each, or share one, after one joint pass."""
    changes = {
        "model.encoder": encoder,
        "model.filters": 8,
        "model.max_length": 3,
        "parser": "chain",
    }
    changes |= {"transformer.joint": True, "transformer.learning_rate": 1e-6}
    name = "rank" if encoder == "dtbcnn" else "pair_classify"
    dj.train_and_evaluate(pair_config(name, tiny, tmp_path, changes), tmp_path / "run")
    model, pretrained = dj.load(tmp_path / "run"), dj.load_transformer(tiny)
    assert 0 < largest_change(weights_of(tmp_path / "run"), pretrained.params) < 1e-4

    pairs = [("who is", "what is it now"), ("how", "where is")]
    texts = model.preprocessor.read(model.parser.parse_groups(pairs))
    [((vectors, packed), _)] = model.networks.featurize(texts)
    variables = {"params": model.networks.members[0]}
    in_context = functools.partial(model.networks.network.apply, method="in_context")
    rows = jax.device_get(jax.jit(in_context)(variables, vectors, packed))
    found = np.vstack([r[b.segments >= 0] for r, b in zip(rows, packed.batches, strict=True)])
    vectors, pieces = pretrained.pack([("who is", "what is it"), pairs[1]])
    apply = jax.jit(pretrained.module.apply)
    states = np.asarray(apply({"params": pretrained.params}, vectors, pieces))
    first, second = (states[pieces.segments.ravel() == n] for n in (0, 1))
    by_text = [first[1:3], first[4:7], second[1:2], second[3:5]]  # Each word is one piece.
    order = [0, 2, 1, 3] if name == "rank" else range(4)
    assert_allclose(found, np.vstack([by_text[n] for n in order]), atol=1e-2)


def test_a_cross_encoder_keeps_its_head(cross_encoder, tmp_path):
    changes = {"transformer.tune": False, "train.learning_rate": 0.0}
    dj.train_and_evaluate(pair_config("rank", cross_encoder, tmp_path, changes), tmp_path / "run")
    model, pairs = dj.load(tmp_path / "run"), [TEXTS, TEXTS[::-1]]
    logits = model.logits(model.preprocessor.read(model.parser.parse_groups(pairs)))
    assert_allclose(np.diff(logits), dj.load_transformer(cross_encoder).logits(pairs), atol=1e-5)


@pytest.mark.parametrize("joint", [False, True])
def test_duplicates_score_alike_in_either_order_and_in_a_pool(tiny, joint, tmp_path):
    changes = {"transformer.joint": joint, "model.similarity_weight": 0.0}
    dj.train_and_evaluate(pair_config("duplicates", tiny, tmp_path, changes), tmp_path / "run")
    model = dj.load(tmp_path / "run")
    one, other, third = (r["score"] for r in model.predict([TEXTS, TEXTS[::-1], ["a", "b"]]))
    [answer] = dj.Faq(model, TEXTS[:1], ["a"]).answer(TEXTS[1:], threshold=0)
    assert [other, answer["matches"][0]["score"]] == pytest.approx([one, one], abs=1e-6)
    assert abs(third - one) > 1e-4


def test_an_estimator_fits_numbers_and_is_pickled_whole(tiny, cache):
    texts = [" ".join(question.text.words) for question in questions()]
    numbers = [float(text.startswith("Wh")) for text in texts]
    regressor = dj.TextRegressor("transformer", vectors=tiny, epochs=1).fit(texts, numbers)
    pickled, wanted = pickle.dumps(regressor), regressor.predict(texts)
    shutil.rmtree(cache)
    assert_allclose(pickle.loads(pickled).predict(texts), wanted, atol=1e-5)
    assert np.corrcoef(wanted, numbers)[0, 1] > 0.4


def test_what_cannot_be_tuned_is_refused_in_a_line(cli, tmp_path, workdir):
    gpt2 = f"hf:{save_tiny(tmp_path / 'gpt2', 'gpt2')}"
    for flags, message in {
        f":transformer --config.vectors={gpt2}": "is of the type gpt2, so it cannot run in Flax",
        ":transformer --config.vectors=hf:no/such/model": "check the name and the network",
        ":transformer --config.vectors=subword": "transformer.tune needs a network on a",
        ":transformer --config.transformer.joint": "transformer.joint is only for the task",
        f":transformer --config.init_from={workdir}": "has no transformer in its network",
    }.items():
        status, _, error = cli(*f"--config=quickstart{flags}".split())
        assert status == 1 and message in error.splitlines()[-1] and "Examples" not in error


@pytest.mark.parametrize("stem", ["what is the", "wo is het of"])
def test_a_model_that_does_not_beat_the_baseline_names_a_transformer_to_try(cli, stem):
    rows = [(f"{stem} {chr(97 + n % 26) * (n // 26 + 2)}", "ab"[n % 2]) for n in range(60)]
    write_csv("my data.csv", ["frage", "label"], rows)
    data = ["--config.data.train=my data.csv", "--config.data.text_column=frage"]
    _, printed, _ = cli("--config=classify:naive_bayes", *data, "--config.train.epochs=7")
    [command] = (line for line in printed.splitlines() if "transformer " in line and "--" in line)
    flags = [flag for flag in shlex.split(command) if flag.startswith("--config")]
    vectors = [f"--config.vectors={MULTILINGUAL}"] * stem.startswith("wo")
    assert sorted(flags) == sorted(["--config=classify:transformer", *data, *vectors])


def test_answer_and_dedupe_use_pretrained_models_and_still_heed_conflicts(cli, tiny, cross_encoder):
    solved = ["Where is the station?", "Who wrote the book?", "Change dollars to euros"]
    write_csv("faq.csv", ["question", "answer"], list(zip(solved, "abc", strict=True)))
    write_csv(
        "new.csv", ["text"], [["Who is the author?"], ["Change euros to dollars"], [solved[2]]]
    )
    flags = ["answer", "--faq=faq.csv", "--input=new.csv", "--threshold=0"]

    def scores(*more):
        rows = json_lines(cli(*flags, *more)[1])
        return np.array(
            [[m["score"] for m in sorted(r["matches"], key=lambda m: m["index"])] for r in rows]
        )

    logits = dj.load_transformer(cross_encoder).logits([("Who is the author?", solved[0])])
    reranked = scores(f"--reranker={cross_encoder}")
    assert reranked[0, 0] == pytest.approx(1 / (1 + np.exp(-logits[0, 0] / 4)), rel=0.01)
    by_cosine = scores(f"--model={tiny}")
    assert by_cosine[1, 2] <= 0.7 and by_cosine[2, 2] == 1 and (by_cosine != scores()).any()

    cli("dedupe", "--input=new.csv", f"--model={tiny}", "--output=groups.csv")
    with open("groups.csv", encoding="utf-8-sig") as file:  # noqa: PTH123
        assert [row["group"] for row in csv.DictReader(file)] == ["0", "1", "2"]
    assert "needs a sentence encoder" in cli(*flags, f"--model={cross_encoder}")[2]
    assert "must be a cross-encoder" in cli(*flags, f"--reranker={tiny}")[2]
