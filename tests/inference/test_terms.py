"""Finding listed terms in texts with no marks, and drawing the path between two spans."""

import itertools

import numpy as np
import pytest
from helpers import random_parents

from depcnn_jax import Tree, UserError
from depcnn_jax.inference.explaining.explanations import shortest_path
from depcnn_jax.inference.spans.queries import CONTEXT, MAX_PARTNERS, term_queries
from depcnn_jax.inference.spans.terms import Terms, as_terms
from depcnn_jax.inputs.text.brackets import read_brackets
from depcnn_jax.inputs.text.marks import Marked
from depcnn_jax.inputs.text.span_fields import as_marked


@pytest.mark.parametrize(
    ("terms", "text", "found"),
    [
        (["soup"], "Soup, soups, peasoup and SOUP's", ["Soup", "SOUP"]),
        (["Ice  Cream", "cream", "ice"], "ice\ncream", ["ice", "ice\ncream", "cream"]),
        (["a a"], "a a a", ["a a", "a a"]),
        (["C++", ".NET", "(", "", " "], "c, C++ (or .net)", ["C++", "(", ".net"]),
        (["服务", "服务员", "iPhone"], "这个服务员的iphone很好", ["服务", "服务员", "iphone"]),
        (["café"], "🙂\ud83d cafe\u0301 cafe", ["cafe\u0301"]),
        (["card", "chef's"], "ｃａｒｄ ca\u00adrd chef’s", ["ｃａｒｄ", "ca\u00adrd", "chef’s"]),
        (["strasse", "gut"], "İ Straße gut", ["Straße", "gut"]),
    ],
)
def test_terms_are_found_as_whole_words_however_they_are_typed(terms, text, found):
    assert [text[start:end] for start, end in Terms(terms).find(text)] == found


def test_thousands_of_terms_are_found_as_a_plain_loop_finds_them():
    rng, letters = np.random.default_rng(0), list("abcdefghijklmnopqrstuvwxyz")
    terms = {" ".join(rng.choice(letters, size)) for size in rng.integers(2, 5, 5000)}
    text = " ".join(rng.choice(letters, 300))
    spans = ((start, start + n) for start in range(0, len(text), 2) for n in (3, 5, 7))
    wanted = [(a, b) for a, b in spans if b <= len(text) and text[a:b] in terms]
    assert len(wanted) > 300 and Terms(terms).find(text) == wanted


@pytest.mark.parametrize("terms", ["soup", [], [" "], [1], 3, ["a" * 201]])
def test_a_bad_list_is_refused(terms):
    with pytest.raises(UserError, match="term"):
        as_terms(terms)


def pairs_in(text, terms):
    return [(q.names["span"], q.names["span2"]) for q in term_queries(text, 2, Terms(terms))]


def test_pairs_lie_within_a_sentence_and_do_not_overlap():
    text = 'A met Dr. J. B at 3.5 "Yahoo! Mail." a ice cream.\n\nB\n\nA。B'
    first = ["A", "B", "Yahoo! Mail"]
    second = [("a", "ice cream"), ("a", "cream"), ("ice cream", "a"), ("cream", "a")]
    found = pairs_in(text, [*first, "ice cream", "cream"])
    assert found == [*itertools.permutations(first, 2), *second]
    [query] = term_queries("A isn't. So is B! And A?", 2, Terms(first))
    assert query.refusal == {"reason": "no_terms"}


@pytest.mark.parametrize("sentence", ["the Soup is good. ", "the Soup is good ", "很Soup好"])
@pytest.mark.parametrize("count", [1, 2])
def test_the_work_on_a_long_text_is_bounded_and_nothing_is_left_out_in_silence(sentence, count):
    text = sentence * 300
    queries = list(term_queries(text, count, Terms(["soup"])))
    asked = [query for query in queries if query.text]
    assert len(asked) <= 300 * (2 * MAX_PARTNERS if count == 2 else 1)
    for query in asked[::17]:
        read, spans = Marked.from_tags(query.text)
        assert len(read) <= CONTEXT and text[query.names["start"] - spans[0][0] :].startswith(read)
        assert {read[start:end] for start, end in spans} == {"Soup"}
    if count == 1:
        assert [q.names["start"] for q in queries] == list(
            range(sentence.index("S"), len(text), len(sentence))
        )
    else:
        assert queries[-1].refusal["reason"] == ("no_terms" if "." in text else "pairs_left_out")


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize("kind", ["dependency", "constituency"])
def test_a_given_tree_is_marked_and_keeps_its_edges(kind, repeats):
    parents = [
        5 * n + head if head >= 0 else -1 for n in range(repeats) for head in (2, 2, 3, -1, 3)
    ]
    tree = Tree(["the", "ice", "cream", "melts", "."] * repeats, parents)
    if kind == "constituency":
        tree = read_brackets("(x (x the (x ice cream)) (x melts .))" * repeats)
    *_, query = term_queries(tree, 1, Terms(["ice cream"]))
    assert query.names["start"] == 4 + 22 * (repeats - 1)
    assert as_marked(query.text).tagged == "the <e1>ice cream</e1> melts ."
    assert query.text.is_a(kind) and query.text.depths == tree.depths[: len(query.text.words)]


def test_the_path_is_the_shortest_between_any_two_words_of_the_spans():
    def between(parents, first, second):
        up, down = [first], [second]
        for line in (up, down):
            while line[-1] >= 0:
                line.append(parents[line[-1]])
        top = next(node for node in up if node in down)
        return [*up[: up.index(top) + 1], *reversed(down[: down.index(top)])]

    rng = np.random.default_rng(0)
    for _ in range(100):
        parents = random_parents(rng, 12, roots=rng.integers(1, 3)).tolist()
        a, b, c, d = rng.permutation(12)[:4].tolist()
        paths = [between(parents, first, second) for first in (a, b) for second in (c, d)]
        least = min(map(len, paths))
        shortest = [[n for n in path if n >= 0] for path in paths if len(path) == least]
        assert shortest_path(parents, [a, b], [c, d]) in shortest
