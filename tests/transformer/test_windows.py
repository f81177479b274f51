"""Texts of several windows, in which one sentence decides the result."""

import itertools

import jax
import numpy as np
import pytest
from helpers import AS_SHIPPED, probabilities, python
from numpy.testing import assert_allclose
from safetensors.numpy import load_file, save_file
from tiny_transformers import save_tiny
from tokenizers import Tokenizer
from traffic import TOPICS, Traffic, relabelled, write_rows

import depcnn_jax as dj
from depcnn_jax.inference.building import build_network, init_params
from depcnn_jax.inference.model import Model
from depcnn_jax.inference.networks import Networks
from depcnn_jax.inputs.embedders.catalog import open_embedder
from depcnn_jax.inputs.parsers import get_parser
from depcnn_jax.settings import ModelSettings, TransformerSettings
from depcnn_jax.tasks import TASKS
from depcnn_jax.transformer.tokenizing import Passage, sliding_windows

NAMES, WINDOW = ("delivery", "login", "fraud"), 32


def on_traffic(folder, window=WINDOW, **options):
    """Has a piece for each word of the traffic."""
    traffic = Traffic()
    texts = [text for text, _ in traffic.buried(traffic.messages(**dict.fromkeys(NAMES, 99)), 6)]
    return f"hf:{save_tiny(folder, window=window, texts=texts, num_hidden_layers=1, **options)}"


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    """As after pretraining, the words of a topic have alike vectors."""
    name = on_traffic(folder := tmp_path_factory.mktemp("encoder"), noise=0.0)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    weights = load_file(folder / "model.safetensors")
    weights["embeddings.token_type_embeddings.weight"][:] = 0
    for axis, topic in enumerate(NAMES):
        words = [word for word in " ".join(itertools.chain(*TOPICS[topic])).split() if word[4:]]
        ids = tokenizer.encode(" ".join(words), add_special_tokens=False).ids
        weights["embeddings.word_embeddings.weight"][ids, axis] = 1
    save_file(weights, folder / "model.safetensors")
    return name


@pytest.fixture(scope="module")
def cross_encoder(tmp_path_factory):
    return on_traffic(tmp_path_factory.mktemp("cross"), 128, labels=["score"], noise=0.3)


def windows_of(pretrained, candidate):
    """Returns the candidate's windows as texts, beside a short query."""
    words = candidate.split()
    assert len(pretrained.tokenizer.ids([candidate])[0]) == len(words)
    return [" ".join(words[part]) for part in sliding_windows(len(words), 64)]


def untrained(task, vectors, **options):
    options = TransformerSettings(tune=True, joint=task == "rank", **options)
    fitted = TASKS[task](classes=("0", "1"))
    vocabulary = dj.Vocabulary.blank(open_embedder(vectors, transformer=options), 0)
    settings = ModelSettings(encoder="pooled", max_length=1000, bilinear=False)
    preprocessor = fitted.preprocessor(settings, vocabulary, None, options)
    network = build_network(preprocessor, fitted.head(settings)).without_dropout()
    given = {"transformer": preprocessor.pretrained.params}
    params = init_params(network, preprocessor, jax.random.key(0), given)
    networks = Networks(network=network, members=[params])
    return Model(fitted, get_parser("chain"), preprocessor, [networks])


def test_a_candidate_scores_as_its_best_window(cross_encoder):
    traffic, query = Traffic(1), "my parcel is late"
    rows = traffic.buried([("my parcel is late", ""), ("my password has expired", "")], 240)
    candidates = [text.replace(".", " .") for text, _ in rows]
    pretrained, ranker = dj.load_transformer(cross_encoder), untrained("rank", cross_encoder)

    def by_the_ranker(pairs):
        return np.array([row["score"] for row in ranker.predict(pairs)])

    for score in (lambda pairs: pretrained.logits(pairs)[:, 0], by_the_ranker):
        by_window = [
            score([(query, window) for window in windows_of(pretrained, candidate)])
            for candidate in candidates
        ]
        assert all(len(scores) > 4 and np.ptp(scores) > 0.01 for scores in by_window)
        found = score([(query, text) for text in [candidates[0], query, candidates[1]]])
        assert_allclose(found[::2], list(map(max, by_window)), atol=1e-5)
        assert found[1] == pytest.approx(score([(query, query)])[0], abs=1e-5)


def test_a_rerankers_best_window_loses_nothing_to_a_negation_elsewhere(cross_encoder):
    pretrained, query = dj.load_transformer(cross_encoder), "my parcel is late"
    [(talk, _)] = Traffic().buried([("it went well", "")], 240)
    solved = f"{query}. {talk} my password is not late."
    [answer] = dj.Faq(None, [solved], ["a"], reranker=pretrained).answer([query], threshold=0)
    wanted = jax.nn.sigmoid(pretrained.logits([(query, solved)])[0, 0] / 4)
    assert answer["matches"][0]["score"] == pytest.approx(float(wanted), abs=1e-5)


def test_a_text_of_one_window_has_the_same_result_under_either_rule(encoder):
    traffic = Traffic(2)
    rows = traffic.messages(login=3) + traffic.buried(traffic.messages(fraud=1), 90)
    mean, best = (
        probabilities(
            untrained("classify", encoder, best_window=is_on).predict([t for t, _ in rows])
        )
        for is_on in (False, True)
    )
    assert_allclose(best[:3], mean[:3], atol=1e-6)
    assert abs(best[3] - mean[3]).max() > 1e-3


@pytest.mark.parametrize(
    ("lengths", "met"), [((40, 70), "all"), ((70, 40), "all"), ((300, 300), 4)]
)
def test_the_windows_of_two_long_texts_meet_in_linear_time(encoder, lengths, met):
    pretrained = dj.load_transformer(encoder)
    pair = [Passage("my " * n, [(3 * i, 3 * i + 2) for i in range(n)]) for n in lengths]
    plain, crossed = (
        pretrained.tokenizer.sequences([pair], pretrained.table, joint=True, by_window=is_on)
        for is_on in (False, True)
    )
    assert (np.diff(crossed.bounds) == WINDOW).all()
    if met != "all":
        assert len(crossed.sides) == met * len(plain.sides)
        return
    together = set()
    for links in np.split(crossed.links, len(crossed.sides)):
        together |= {*itertools.product(*(links[links[:, 1] == side, 2] for side in (0, 1)))}
    assert len(together) == lengths[0] * lengths[1]


def long_rows(config, traffic, count, words):
    """In a quarter of the rows, no window has anything to say."""
    messages = traffic.messages(**dict.fromkeys(NAMES, count))
    nothing = traffic.buried([("", "none")] * count, words)
    if config == "classify":
        return traffic.buried(messages, words) + nothing
    if config == "multilabel":
        halves = traffic.shuffled(traffic.buried(messages * 2, words // 2))
        joined = zip(halves[::2], halves[1::2], strict=True)
        both = [(f"{one} {two}", ";".join(sorted({a, b}))) for (one, a), (two, b) in joined]
        return both + relabelled(nothing, "")
    rows = traffic.buried(messages, words) + nothing
    asked = traffic.stock(len(rows))
    return [(f"order {text.split()[-1]}", *row) for (text, _), row in zip(asked, rows, strict=True)]


@pytest.mark.parametrize("name", ["classify", "multilabel", "pair_classify"])
def test_it_learns_from_a_sentence_in_any_window_and_finds_it_in_longer_texts(
    encoder, name, tmp_path
):
    traffic, config = Traffic(3), dj.load_config(f"{name}:transformer")
    config.data.train = write_rows(tmp_path / "train.csv", long_rows(name, traffic, 30, 54))
    config.vectors, config.train.epochs, config.data.refit = encoder, 1, False
    config.review.update(baseline=False, errors=0)
    config.transformer.learning_rate = 1e-4  # The default grows as a model narrows.
    dj.train_and_evaluate(config, tmp_path / "run")
    rows = long_rows(name, traffic, 8, 240)
    results = dj.load(tmp_path / "run").predict([r[:-1] if r[2:] else r[0] for r in rows])
    found = [result["prediction"] for result in results]
    found = [";".join(sorted(labels)) for labels in found] if name == "multilabel" else found
    assert np.mean([label == row[-1] for label, row in zip(found, rows, strict=True)]) > 0.8


def test_a_step_in_micro_batches_ends_under_the_optimisations_that_users_get():
    """Long texts are passed so by default. XLA once fused the keys into a loop without end."""
    program = """
import jax, numpy as np, optax
from depcnn_jax.training.state import TrainState
from depcnn_jax.training.step import make_train_epoch, make_train_step

def line(variables, x, rngs):
    return variables["params"] * x * jax.random.bernoulli(rngs["dropout"], 0.999, x.shape)

step = make_train_step(line, optax.squared_error, optax.sgd(0.25), accumulate=True)
epoch = make_train_epoch(lambda s, b, seed: step(s, b, jax.random.key(seed, impl="threefry4x32")))
x = np.ones((1, 1, 2, 3), "f4")
state, _ = epoch(TrainState.create(0 * x.sum(), optax.sgd(0.25)), ((x,), x, x), np.uint32(0), 1)
print(state.params)
"""
    assert float(python("-c", program, env=AS_SHIPPED, timeout=120).stdout) == pytest.approx(0.5)


def test_only_a_text_past_the_models_window_is_read_in_short_ones(cross_encoder):
    pretrained = dj.load_transformer(cross_encoder)
    fits, long = (
        pretrained.tokenizer.sequences([[Passage("my " * n)]], pretrained.table, by_window=True)
        for n in (126, 127)
    )
    assert (np.diff(fits.bounds).tolist(), fits.least_window) == ([128], 0)
    assert (np.diff(long.bounds).tolist(), long.least_window) == ([64] * 3, 64)
