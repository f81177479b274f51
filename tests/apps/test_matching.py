"""`answer` and `dedupe`."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import blocks, json_lines, pair_config, write_csv

import depcnn_jax as dj
from depcnn_jax.apps.matching import faq as faq_module
from depcnn_jax.apps.matching.grouping import Linkage
from depcnn_jax.apps.matching.matchers import encode, parser_of
from depcnn_jax.apps.matching.recall import Points, nearest_pairs
from depcnn_jax.inference.networks import Networks
from depcnn_jax.support.storage import read_json

SOLVED = [f"how to fix t{n} u{n}" for n in range(100, 160)]  # Topics that training never saw.
ANSWERS = [f"answer {n}" for n in range(100, 160)]
NONE = {"answer": None, "matches": [], "type": None}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("duplicates")
    # In fewer dimensions, the random vectors of unrelated words would match by chance.
    soft = {"model.soft_matches": True, "model.dim": 64}
    kinds = {"apart": {}, "joint": {"model.overlap_embedding": True}, "soft": soft}
    for name, changes in kinds.items():
        config = pair_config(folder, "duplicates", changes=changes)
        config.model.similarity_weight = 10.0 * (name == "soft")
        dj.train_and_evaluate(config, folder / name)
    return folder


@pytest.fixture(params=["apart", "joint", "soft"])
def model(request, runs):
    return dj.load(runs / request.param)


def test_a_reworded_question_is_answered_and_an_unrelated_one_is_not(model):
    asked = ["help with t123 u123", "why is snow white", " ", "HOW to fix t150  u150"]
    reworded, unrelated, empty, same = dj.Faq(model, SOLVED, ANSWERS).answer(asked)
    assert (reworded["answer"], [m["index"] for m in reworded["matches"]]) == ("answer 123", [23])
    assert unrelated == empty == NONE
    assert (same["answer"], same["matches"][0]["score"]) == ("answer 150", 1)


def test_matches_have_the_scores_of_predict_less_any_lag_in_similarity(model):
    question = "help with t101 u102"
    [found] = dj.Faq(model, SOLVED[:9], ANSWERS[:9]).answer([question], top=4, threshold=0)
    scores = np.array([row["score"] for row in model.predict([(question, s) for s in SOLVED[:9]])])
    solved, asked = (encode(None, parser_of(None).parse(t)) for t in (SOLVED[:9], [question]))
    alike = solved.likeness(np.arange(9), asked, np.zeros(9, int))
    odds = np.exp(model.preprocessor.settings.similarity_weight * (alike - alike.max()))
    scores = scores * odds / (scores * odds + 1 - scores)
    best = np.argsort(-scores, kind="stable")[:4]
    assert [m["index"] for m in found["matches"]] == best.tolist()
    assert [m["score"] for m in found["matches"]] == pytest.approx(scores[best], abs=1e-5)


def test_the_threshold_is_the_one_chosen_on_dev(runs):
    metrics = read_json(runs / "apart" / "metrics.json")
    assert dj.load(runs / "apart").threshold == metrics["dev"]["threshold"] != 0.5
    assert metrics["test"]["threshold"] == metrics["dev"]["threshold"]


def test_solved_questions_are_encoded_once(runs, cache, monkeypatch):
    model, sizes, encode = dj.load(runs / "apart"), [], Networks.text_vectors

    def counted(networks, corpus):
        sizes.append(len(corpus.lengths))
        return encode(networks, corpus)

    monkeypatch.setattr(Networks, "text_vectors", counted)
    first, again = (dj.Faq(model, SOLVED, ANSWERS).answer(["fix t101 u101"]) for _ in range(2))
    assert first == again and sizes == [60, 1, 1]
    next(cache.glob("encoded/*.npy")).write_bytes(b"damaged")
    assert dj.Faq(model, SOLVED, ANSWERS).answer(["fix t101 u101"]) == first
    dj.Faq(model, SOLVED[::-1], ANSWERS)
    assert sizes[3:] == [60, 1, 60]


def test_few_or_no_solved_questions(model, caplog):
    assert dj.Faq(model, [], []).answer(["anything"]) == [NONE]
    assert "no solved question" in caplog.text
    one = dj.Faq(model, ["", *SOLVED[:2]], ["lost", "", "kept"])
    [found] = one.answer(["help with t101 u101"])
    assert (found["answer"], found["matches"][0]["index"]) == ("kept", 2)
    assert one.answer([]) == []


def test_the_likely_types_hold_most_of_the_probability():
    chances = np.array([[0.01, 0.96, 0.03], [0.5, 0.04, 0.46], [0.3, 0.3, 0.4]])
    assert faq_module._likely_types(chances).tolist() == [[0, 1, 0], [1, 0, 1], [1, 1, 1]]


def test_the_questions_own_type_comes_first_but_hides_no_match(runs, workdir):
    model, classifier = dj.load(runs / "apart"), dj.load(workdir)
    solved = ["Why is t1 u1 v1 ?", "Where is t1 u1 v1 ?", "Where is t2 u2 v2 ?"]
    asked = ["Why is t1 u1 v1 so ?", "Why is t2 u2 v2 ?", "Who is t2 u2 v2 ?"]
    faq = dj.Faq(model, solved, ["why 1", "where 1", "where 2"], classifier)
    assert len(dj.Faq(model, solved, "abc").answer(asked)[0]["matches"]) == 2
    found = [(row["type"], [m["answer"] for m in row["matches"]]) for row in faq.answer(asked)]
    assert found == [("reason", ["why 1"]), ("reason", ["where 2"]), ("person", ["where 2"])]


def complete_linkage(count, links, score, least):
    found = Linkage(count, score, least)
    found.join(links)
    return [np.flatnonzero(found.firsts() == first).tolist() for first in np.unique(found.firsts())]


def linkage(scores, least=0.5):
    links = np.array(list(itertools.combinations(range(len(scores)), 2)), int).reshape(-1, 2)
    groups = complete_linkage(len(scores), links, lambda p: scores[p[:, 0], p[:, 1]], least)
    return sorted(map(sorted, groups))


def test_a_chain_of_matches_does_not_merge_its_ends():
    scores = np.array([[1, 0.6, 0.1, 0], [0.6, 1, 0.9, 0], [0.1, 0.9, 1, 0.6], [0, 0, 0.6, 1]])
    assert linkage(scores) == [[0], [1, 2], [3]]


@pytest.mark.parametrize("seed", range(5))
def test_every_two_in_a_group_pass_and_no_two_groups_could_merge(seed):
    points = np.random.default_rng(seed).random((40, 2))
    scores = 1 - np.linalg.norm(points[:, None] - points, axis=2)
    groups = linkage(scores, 0.7)
    assert sorted(itertools.chain(*groups)) == list(range(40))
    assert all(scores[np.ix_(group, group)].min() >= 0.7 for group in groups)
    assert all(scores[np.ix_(a, b)].min() < 0.7 for a, b in itertools.combinations(groups, 2))


def test_a_large_group_costs_far_less_than_its_pairs():
    scored = []

    def score(pairs):
        scored.append(len(pairs))
        return np.ones(len(pairs))

    links = np.stack([np.arange(399), np.arange(1, 400)], axis=1)
    assert complete_linkage(400, links, score, 0.5) == [list(range(400))]
    assert sum(scored) < 400 * 31


@pytest.mark.parametrize("seed", range(3))
def test_groups_are_those_of_following_one_link_at_a_time(seed):
    points = np.random.default_rng(seed).random((60, 2))
    scores, groups = 1 - np.linalg.norm(points[:, None] - points, axis=2), [[n] for n in range(60)]
    for a, b in sorted(itertools.combinations(range(60), 2), key=lambda pair: -scores[pair]):
        first, second = (next(group for group in groups if n in group) for n in (a, b))
        if first is not second and scores[np.ix_(first, second)].min() >= 0.7:
            groups.remove(second)
            first += second
    assert linkage(scores, 0.7) == sorted(map(sorted, groups))


@pytest.mark.parametrize(("rest", "groups"), [(0.9, 1), (0.1, 4999)])
def test_a_star_takes_few_rounds_whether_or_not_its_points_match(rest, groups):
    rounds = []

    def score(pairs):
        rounds.append(len(pairs))
        return np.where(pairs.min(1) == 0, 1, rest)

    found = Linkage(5000, score, 0.5)
    found.join(np.stack([np.zeros(4999, int), np.arange(1, 5000)], axis=1))
    assert len(set(found.firsts())) == groups and len(rounds) < 40 and sum(rounds) < 5000 * 32


def test_among_many_texts_nearly_every_close_pair_is_found(monkeypatch):
    monkeypatch.setattr("depcnn_jax.apps.matching.recall._LEAF", 128)
    centres, noise = np.random.default_rng(0).normal(size=(2, 1500, 32)).astype("f4")
    vectors = np.vstack([centres, centres + 0.3 * noise])
    pairs = nearest_pairs(Points(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)), 2)
    assert np.sum(pairs[:, 1] - pairs[:, 0] == 1500) > 0.98 * 1500 and len(pairs) <= 6000


FAQ = {
    "How do I reset my password?": "password",
    "When will my parcel arrive?": "parcel",
    "Can I get my money back?": "refund",
}


def test_with_no_model_a_pairs_score_depends_on_nothing_else():
    asked = ["I forgot my password", "when does the package arrive", "What is the capital of Peru?"]
    found = dj.Faq(None, FAQ, FAQ.values()).answer([*asked, "CAN I get my ｍoney back?", ""])
    assert [row["answer"] for row in found] == ["password", "parcel", None, "refund", None]
    [alone] = dj.Faq(None, [*FAQ][1:2], ["parcel"]).answer(asked[1:2])
    assert alone["matches"][0]["score"] == pytest.approx(found[1]["matches"][0]["score"], abs=1e-5)
    assert found[3]["matches"][0]["score"] == 1


def test_the_score_with_no_model_by_hand():
    _, (cat, cats) = dj.Vocabulary.fit([], "subword").lookup(["cat", "cats"])
    cosine = cat @ cats / np.linalg.norm(cat) / np.linalg.norm(cats)
    shared = 6 / (10 * 14) ** 0.5  # The 2- to 5-grams of " cat " and " cats ".
    [found] = dj.Faq(None, ["cat"], ["a"]).answer(["cats"], threshold=0)
    assert found["matches"][0]["score"] == pytest.approx(0.75 * cosine + 0.25 * shared, abs=1e-5)


def test_the_commands_with_no_model(cli):
    write_csv("faq.csv", ["question", "answer"], FAQ.items())
    Path("new.txt").write_text("how can I reset my password\nHow do I reset the password?\nPeru\n")
    _, out, _ = cli("answer", "--faq=faq.csv", "--input=new.txt")
    assert [row["answer"] for row in json_lines(out)] == ["password", "password", None]
    assert [row["group"] for row in json_lines(cli("dedupe", "--input=new.txt")[1])] == [0, 0, 2]
    assert "--model is empty" in cli("dedupe", "--input=new.txt", "--model=")[2]
    assert "for a saved --model" in cli("dedupe", "--input=new.txt", "--parser=chain")[2]


def test_the_solved_file_has_its_own_format_and_encoding(cli, runs):
    Path("faq.dat").write_bytes('question\tlabel\n"café\tupstairs\n'.encode("cp1252"))
    Path("new.txt").write_text('"café\n', "utf-8")
    flags = ["--faq_format=raw_tsv", "--faq_encoding=cp1252", "--faq_answer_column=label"]
    _, out, _ = cli(
        "answer", f"--model={runs / 'apart'}", "--faq=faq.dat", "--input=new.txt", *flags
    )
    [match] = json_lines(out)[0]["matches"]
    assert (match["answer"], match["score"]) == ("upstairs", 1)


def test_dedupe(model):
    texts = [*SOLVED[:30], "", "help with t103 u103", SOLVED[7].upper(), "t103 u103 is broken"]
    assert dj.dedupe(model, texts) == [*range(30), None, 3, 7, 3]
    assert [dj.dedupe(model, few) for few in ([], [""], ["a"])] == [[], [None], [0]]


def test_the_program_in_the_docs(runs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(runs / "joint", "runs/pairs")
    exec(*blocks("pairs.md", "python"), {})
    _, best, answer, groups = capsys.readouterr().out.splitlines()
    assert "'index': 1" in best
    assert (answer, groups) == ("See Orders, then Tracking.", "[0, 0, None]")


def test_the_commands(cli, runs):
    model = f"--model={runs / 'apart'}"
    write_csv("faq.csv", ["Title", "answer"], zip(SOLVED, ANSWERS, strict=True))
    Path("new.txt").write_text("help with t110 u110\n\nt110 u110 is broken\nwhy is snow white\n")
    answer = ["answer", model, "--faq=faq.csv", "--input=new.txt", "--faq_question_column=title"]
    _, out, log = cli(*answer)
    assert [row["answer"] for row in json_lines(out)] == ["answer 110", None, "answer 110", None]
    assert "Answered: 2." in log
    _, out, _ = cli(*answer, "--threshold=0", "--top=2")
    assert [len(row["matches"]) for row in json_lines(out)] == [2, 0, 2, 2]
    _, out, _ = cli("dedupe", model, "--input=new.txt")
    groups = [(row["group"], row["size"]) for row in json_lines(out)]
    assert groups == [(0, 2), (None, None), (0, 2), (3, 1)]

    for empty in ("", "title,answer\n"):
        Path("faq.csv").write_text(empty)
        status, out, log = cli(*answer)
        assert (status, [row["answer"] for row in json_lines(out)]) == (0, [None] * 4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("answer --model={single} --faq=faq.csv", "--config=duplicates, .* with `predict`"),
        ("dedupe --model={single}", "--config=duplicates, .* with `predict`"),
        ("answer --model={pair} --faq=faq.csv --classifier={pair}", "--config=classify"),
        ("predict --model={pair}", "no columns; .* `answer` or `dedupe`"),
        ("answer --model={pair} --faq=faq.csv --threshold=2", "from 0 to 1"),
        ("answer --model={pair} --faq=faq.csv --top=0", "from 1 to 1000"),
        ("answer --model={pair} --faq=faq.csv --output=new.txt", "would be lost"),
        ("answer --model={pair} --faq=faq.csv --output=new.json", "name the output .jsonl"),
        (
            "answer --model={pair} --faq=faq.csv --faq_answer_column=reply",
            "no column 'reply'.* --faq_answer_column=",
        ),
    ],
)
def test_a_wrong_model_or_flag_gets_one_line(cli, runs, workdir, arguments, message):
    write_csv("faq.csv", ["question", "answer"], [("a", "b")])
    Path("new.txt").write_text("a\n")
    paths = {"single": workdir, "pair": runs / "apart"}
    status, out, log = cli(*(a.format(**paths) for a in arguments.split()), "--input=new.txt")
    assert (status, out, log.count("\n")) == (1, "", 1) and re.search(message, log)
