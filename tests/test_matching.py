"""`answer` and `dedupe`."""

import itertools
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import blocks, json_lines, pair_config, write_csv

import depcnn_jax as dj
from depcnn_jax.matching import faq as faq_module
from depcnn_jax.matching import pool
from depcnn_jax.matching.groups import complete_linkage
from depcnn_jax.storage import read_json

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


def test_matches_have_the_scores_of_predict_best_first(model):
    question = "help with t101 u102"
    [found] = dj.Faq(model, SOLVED[:9], ANSWERS[:9]).answer([question], top=4, threshold=0)
    expected = model.rank(question, SOLVED[:9])[:4]
    assert [m["index"] for m in found["matches"]] == [row["index"] for row in expected]
    scores = [row["score"] for row in expected]
    assert [m["score"] for m in found["matches"]] == pytest.approx(scores, abs=1e-5)


def test_the_threshold_is_the_one_chosen_on_dev(runs):
    metrics = read_json(runs / "apart" / "metrics.json")
    assert dj.load(runs / "apart").threshold == metrics["dev"]["threshold"] != 0.5
    assert metrics["test"]["threshold"] == metrics["dev"]["threshold"]


def test_solved_questions_are_encoded_once(runs, cache, monkeypatch):
    model, sizes, encode = dj.load(runs / "apart"), [], pool.text_vectors

    def counted(network, params, dataset):
        sizes.append(len(dataset))
        return encode(network, params, dataset)

    monkeypatch.setattr(pool, "text_vectors", counted)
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
