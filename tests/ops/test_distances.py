"""Distances from marked nodes, in JAX and in a corpus, against a breadth-first search."""

import jax
import numpy as np
import pytest
from helpers import random_parents

import depcnn_jax as dj
from depcnn_jax.trees.distances import with_span_distances


def searched(parents, sources):
    """Returns each node's distance, and last that of the node that all roots hang from."""
    neighbours = [[] for _ in range(len(parents) + 1)]
    for node, head in enumerate(parents):
        neighbours[node].append(head if head >= 0 else len(parents))
        neighbours[head].append(node)
    distances, queue = [-1] * len(neighbours), list(sources)
    for node in queue:
        distances[node] = 0
    for node in queue:
        for other in neighbours[node]:
            if distances[other] < 0:
                distances[other] = distances[node] + 1
                queue.append(other)
    return distances


def from_span(parents, span):
    return searched(parents, np.flatnonzero(span))[:-1]


def from_path(parents, span1, span2):
    def ancestors(node):
        return [len(parents)] if node < 0 else [node, *ancestors(parents[node])]

    paths = []
    for one in map(ancestors, np.flatnonzero(span1)):
        for other in map(ancestors, np.flatnonzero(span2)):
            paths.append({*one} ^ {*other} | {next(node for node in one if node in other)})
    shortest = (path for path in paths if len(path) == min(map(len, paths)))
    return searched(parents, set(np.flatnonzero(span1 | span2)).union(*shortest))[:-1]


def random_texts(count=150):
    """Trees and forests, whose spans may be scattered, overlap or be missing."""
    rng = np.random.default_rng(0)
    for size in rng.integers(1, 17, count):
        parents = random_parents(rng, size, roots=rng.choice([1, 1, 3]))
        span1, span2 = rng.random((2, size)) < 0.2
        yield (parents if rng.random() < 0.8 else np.arange(-1, size - 1)), span1, span2


def test_padded_rows_under_jit_and_vmap():
    texts = list(random_texts())
    # Padding has any head, and is even marked.
    parents, span1, span2 = (
        np.stack([np.pad(row, (0, 16 - len(row)), constant_values=1) for row in rows])
        for rows in zip(*texts, strict=True)
    )
    mask = np.arange(16) < np.array([[len(text[0])] for text in texts])
    distances = jax.jit(dj.tree_distances)(parents, span1, mask).tolist()
    to_path = jax.jit(jax.vmap(dj.path_distances))(parents, span1, span2, mask).tolist()
    for text, ours, ours_to_path in zip(texts, distances, to_path, strict=True):
        padding = [-1] * (16 - len(text[0]))
        assert ours == from_span(*text[:2]) + padding
        assert ours_to_path == from_path(*text) + padding


def test_a_corpus_and_a_packed_row():
    texts = list(random_texts(60))
    trees = [
        dj.Tree(["w"] * len(parents), parents.tolist(), features={"span1": one, "span2": two})
        for parents, one, two in texts
    ]
    corpus = with_span_distances(dj.Corpus.encode(trees, dj.Vocabulary.fit(trees, dim=2)), 2)
    wanted = [distance for text in texts for distance in from_path(*text)]
    assert corpus.features["path_distance"].tolist() == wanted
    assert corpus.features["span2_distance"].tolist() == [
        distance for parents, _, span in texts for distance in from_span(parents, span)
    ]
    batch = corpus.batch(range(len(trees)))
    spans = batch.features["span1"], batch.features["span2"]
    packed = jax.jit(dj.path_distances.unchecked, static_argnames="texts")(
        batch.parents, *spans, batch.segments, texts=batch.texts
    )
    assert packed.tolist() == wanted + [-1] * (len(packed) - len(wanted))


@pytest.mark.parametrize("size", [4096, 5000])
def test_a_long_chain(size):
    places = np.arange(size)
    marks = {"span1": places == size - 1, "span2": places == size - 10}
    trees = [dj.Tree(["w"] * size, range(-1, size - 1), features=marks)]
    corpus = with_span_distances(dj.Corpus.encode(trees, dj.Vocabulary.fit(trees, dim=2)), 2)
    np.testing.assert_array_equal(corpus.features["span1_distance"], places[::-1])
    np.testing.assert_array_equal(corpus.features["span2_offset"], places - (size - 10))
    np.testing.assert_array_equal(corpus.features["path_distance"], (size - 10 - places).clip(0))


def test_the_ops_span_a_long_chain_without_a_loop():
    places = np.arange(4096)
    lowered = jax.jit(dj.tree_distances).lower(places - 1, places == 4095)
    assert "while" not in lowered.as_text()
    np.testing.assert_array_equal(lowered.compile()(places - 1, places == 4095), places[::-1])


def test_the_ops_check_their_arguments():
    with pytest.raises(dj.UserError, match="cycle"):
        dj.tree_distances([1, 0], [True, False])
    with pytest.raises(dj.UserError, match="shapes do not agree"):
        dj.path_distances([-1, 0], [True, False], [True])
