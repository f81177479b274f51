"""The encoder contract. Every registered encoder must pass, and needs an entry in `reference`."""

import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from helpers import DESIGNS, awkward_trees, probabilities, small_config, write_question_trees
from numpy.testing import assert_allclose

import depcnn_jax as dj
from depcnn_jax.experiments.config.checks import run_settings
from depcnn_jax.experiments.fitting.inputs import Inputs
from depcnn_jax.models.catalog import ENCODERS, build_encoder
from depcnn_jax.models.encoder import has_node_vectors
from depcnn_jax.settings import ModelSettings
from depcnn_jax.support.storage import read_json_lines
from depcnn_jax.trees.batch import Size

NAMES = sorted(ENCODERS)
SIZES = {
    "dcnn": {"windows": (3, 2), "slots": 4, "extra": {"maps": 2}},
    "adasent": {"extra": {"levels": 8}},
    "deep_recursive": {"layers": 3},
}
VARIANTS = [(name, SIZES.get(name, {})) for name in NAMES] + [
    ("depcnn", {"depth_span": 3}),
    ("dtbcnn", {"pooling": "global", "layers": 2}),
    ("dtbcnn", {"pooling": "three_slot"}),
    ("ctbcnn", {"pooling": "k_slot", "slots": 3, "layers": 2}),
]


@jax.jit(static_argnames=("encoder", "train"))
def _apply(encoder, params, vectors, batch, train=False, rngs=None):
    return encoder.apply({"params": params}, vectors[batch.vector_rows], batch, train, rngs=rngs)


class Case:
    def __init__(self, name, changes):
        settings = {"filters": 4, "max_length": 12, "relations": 3, "embedding_dropout": 0.5}
        self.encoder = build_encoder(name, ModelSettings(name, **settings | changes).to_dict())
        self.trees = awkward_trees(self.encoder.trees)
        self.vocabulary = dj.Vocabulary.fit(self.trees, dim=5, relations=3)
        self.corpus = dj.Corpus.encode(self.trees, self.vocabulary)
        self.vectors = jnp.asarray(4 * self.corpus.vectors)
        self.everything = list(range(len(self.trees)))

        batch = self.corpus.batch([0])
        rows = self.vectors[batch.vector_rows]
        shapes = jax.eval_shape(self.encoder.init, jax.random.key(0), rows, batch).get("params", {})
        rng = np.random.default_rng(0)  # Biases too, since zeros would hide faults.
        self.params = jax.tree.map(lambda s: jnp.asarray(rng.normal(0, 0.3, s.shape), "f4"), shapes)

    def encode(self, params, vectors, picks, size=None, **options):
        """Few picks are padded, so that one program serves."""
        spare = [-1] * (len(self.everything) - len(picks))
        batch = self.corpus.batch([*picks, *spare], size or Size(128, 32))
        found = _apply(self.encoder, params, vectors, batch, **options)
        return found[: len(picks)]


@pytest.fixture(scope="module", params=VARIANTS, ids=str)
def case(request):
    return request.param[0], Case(*request.param)


def test_values_and_gradients_match_the_plain_reference(case):
    name, case = case
    corpus, relations = case.corpus, case.vocabulary.relations

    def textbook(params, vectors):
        rows = []
        for number, tree in enumerate(case.trees):
            words = vectors[corpus.vector_rows[corpus.bounds[number] : corpus.bounds[number + 1]]]
            ids = [relations.index(r) if r in relations else 0 for r in tree.relations]
            rows.append(reference.ENCODERS[name](case.encoder, params, words, tree.parents, ids))
        return np.stack(rows)

    reference.assert_matches(
        lambda *inputs: case.encode(*inputs, case.everything), textbook, case.params, case.vectors
    )


def test_a_text_gives_the_same_alone_and_in_any_batch(case):
    _, case = case
    alone = np.stack([case.encode(case.params, case.vectors, [n])[0] for n in case.everything])
    for seed in range(3):
        picks = np.random.default_rng(seed).permutation([*case.everything[1:], -1])
        together = case.encode(case.params, case.vectors, picks)
        assert_allclose(together[picks >= 0], alone[picks[picks >= 0]], atol=1e-5)
        assert np.isfinite(together).all()


@pytest.mark.parametrize("name", ["cnn", "depcnn", "dcnn"])  # The others inherit `__call__`.
def test_a_texts_vector_is_its_pooled_node_vectors(name):
    case = Case(name, SIZES.get(name, {}))
    if not has_node_vectors(type(case.encoder)):
        with pytest.raises(NotImplementedError, match="defines no node_vectors"):
            case.encoder.node_vectors(None, None)
        return
    batch = case.corpus.batch(case.everything, Size(128, 32))

    @jax.jit
    def pooled(params, rows, batch):
        bound = case.encoder.bind({"params": params})
        nodes = bound.node_vectors(rows, batch)
        assert len(nodes) == len(batch.index)
        return bound.pool(nodes, batch)

    wanted = case.encode(case.params, case.vectors, case.everything)
    assert_allclose(pooled(case.params, case.vectors[batch.vector_rows], batch), wanted, atol=1e-5)


def test_an_encoder_that_reads_only_tags_learns_and_is_saved_with_them(tmp_path, registries):
    @dj.register_encoder("tagged")
    class Tagged(dj.Encoder):
        def node_vectors(self, rows, batch, train=False):
            return jax.nn.one_hot(batch.tags, 64)

    sentence = (
        "# label = {0}\n1\tw{1}\t_\t{0}\t_\t_\t0\troot\t_\t_\n2\t.\t_\tX\t_\t_\t1\tp\t_\t_\n\n"
    )
    path = tmp_path / "a.conllu"
    path.write_text("".join(sentence.format(["NOUN", "VERB"][n % 2], n) for n in range(60)))
    keys = {"data.train": str(path), "model.trees": "chain", "train.learning_rate": 0.3}
    dj.train_and_evaluate(small_config(keys, "tagged"), tmp_path / "run")
    trees = [dj.Tree(["new", "."], [-1, 0], tags=[tag, "X"]) for tag in ("VERB", "NOUN")]
    assert [row["prediction"] for row in dj.load(tmp_path / "run").predict(trees)] == [
        "VERB",
        "NOUN",
    ]


def test_a_row_with_no_padding_gives_the_same(case):
    _, case = case
    full = Size(int(case.corpus.bounds[-1]), len(case.corpus.words))
    padded = case.encode(case.params, case.vectors, case.everything)
    assert_allclose(
        case.encode(case.params, case.vectors, case.everything, full), padded, atol=1e-5
    )


@pytest.mark.parametrize(
    "name", sorted({*NAMES} - {"gru", "lstm", "bilstm", "mv_rnn", "deep_recursive", "pooled"})
)
def test_embedding_dropout_draws_a_mask_for_each_word_or_each_use_of_it(name):
    case = Case(name, SIZES.get(name, {}))
    options = {"train": True, "rngs": {"dropout": jax.random.key(0)}}
    first, second = case.encode(case.params, case.vectors, [6, 6], **options)
    is_by_use = name.endswith("tbcnn") or name in ("cnn", "depcnn", "average", "rnn", "tree_lstm")
    assert np.allclose(first, second, atol=1e-5) != is_by_use
    assert np.allclose(first, case.encode(case.params, case.vectors, [6])[0]) == (
        name == "recursive"
    )


@pytest.mark.parametrize("name", ["dtbcnn", "tree_lstm"])
def test_dropout_by_word_gives_all_uses_of_a_word_one_mask(name):
    case = Case(name, {"dropout_by_word": True})
    options = {"train": True, "rngs": {"dropout": jax.random.key(0)}}
    first, second = case.encode(case.params, case.vectors, [6, 6], **options)
    assert_allclose(first, second, atol=1e-5)
    assert not np.allclose(first, case.encode(case.params, case.vectors, [6])[0])


def test_word_dropout_drops_a_whole_vector_or_doubles_it():
    case = Case("hybrid", {"embedding_dropout": 0.0, "word_dropout": 0.5})
    options = {"train": True, "rngs": {"dropout": jax.random.key(0)}}
    found = case.encode(case.params, case.vectors, [0] * 16, **options)  # A text of one word.
    outcomes = [
        case.encode(case.params | {"words": words}, case.vectors, [0])[0]
        for words in (jax.tree.map(k.__mul__, case.params["words"]) for k in jnp.array([0.0, 2.0]))
    ]
    hits = np.array([[np.allclose(row, one, atol=1e-5) for one in outcomes] for row in found])
    assert hits.any(1).all() and hits.any(0).all()


@pytest.mark.parametrize("name", [*DESIGNS[1:], "average"])
def test_it_learns_saves_and_loads(name, tmp_path):
    config = small_config({"train.epochs": 12, "model.embedding_dropout": 0.0}, recipe="cnn")
    config.model.update(encoder=name, dropout=0.0)  # So that no lucky mask decides.
    config.job.checkpoint_epochs = 100
    if ENCODERS[name].trees == "constituency":
        config.data.train = write_question_trees(tmp_path / "questions.trees")
    metrics = dj.train_and_evaluate(config, tmp_path / "run")
    assert metrics["test"]["accuracy"] > 0.4  # Chance is 1/6.

    model = dj.load(shutil.move(tmp_path / "run" / "model", tmp_path / "moved"))
    predictions = model.predict(
        [example.text for example in Inputs(run_settings(config)).splits().test]
    )
    saved = read_json_lines(tmp_path / "run" / "predictions.jsonl")
    assert_allclose(probabilities(predictions), probabilities(saved), atol=1e-5)
    awkward = probabilities(model.predict(awkward_trees(ENCODERS[name].trees)))
    assert_allclose(awkward.sum(1), 1, atol=1e-5)


def test_depcnn_shows_a_text_that_was_not_cut():
    case = Case("depcnn", {"max_length": 5})
    short, long = case.encode(case.params, case.vectors, [5, 6])
    assert np.isfinite(short).all() and np.isnan(long).all()


def test_a_users_encoder_replaces_a_shipped_one_with_a_warning(registries, caplog):
    before = dj.load_config("sst5:dcnn").to_dict()
    del before["model"]["maps"]  # A field of the shipped class, and no key of the recipe.
    mine = dj.register_encoder("dcnn")(type("Mine", (dj.Encoder,), {}))
    assert "Mine takes the place of the package's encoder 'dcnn'" in caplog.text
    config = dj.load_config("sst5:dcnn")
    assert config.to_dict() == before and dj.encoder_class("dcnn") is mine
    settings = run_settings(config).model
    assert type(build_encoder(settings.encoder, settings.to_dict())) is mine
    with pytest.raises(dj.UserError, match="belongs to Mine"):
        dj.register_encoder("dcnn")(type("Other", (dj.Encoder,), {}))
