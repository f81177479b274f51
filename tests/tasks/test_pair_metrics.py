import collections

import numpy as np
import pytest
import pytrec_eval
from sklearn.metrics import fbeta_score

from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.tasks.evaluation import pairs
from depcnn_jax.tasks.evaluation.metrics import PairScorer


def rank(*rows):
    queries, scores, labels = map(np.array, zip(*rows, strict=True))
    return pairs.rankings(queries, scores, labels.astype(bool))


def test_raw_and_clean_scores_by_hand():
    mixed = [(0, 0.9, 0), (0, 0.8, 1), (0, 0.1, 1)]
    all_right, all_wrong = [(1, 0.2, 1)], [(2, 0.9, 0)]
    precision = (1 / 2 + 2 / 3) / 2
    assert pairs.ranking_scores(rank(*all_wrong, *mixed, *all_right)) == pytest.approx(
        {
            "map": (precision + 1 + 0) / 3,
            "mrr": (1 / 2 + 1 + 0) / 3,
            "clean_map": precision,
            "clean_mrr": 1 / 2,
        }
    )
    assert pairs.ranking_scores(rank(*all_wrong)) == {"map": 0, "mrr": 0}


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_trec_evals_with_many_ties(seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(30, size=150), rng.integers(4, size=150) / 4, rng.random(150) < 0.3
    ranked = pairs.rankings(*rows)
    run, qrels = zip(*pairs.trec_lines(ranked), strict=True)
    evaluator = pytrec_eval.RelevanceEvaluator(pytrec_eval.parse_qrel(qrels), {"map", "recip_rank"})
    theirs, ours = evaluator.evaluate(pytrec_eval.parse_run(run)), pairs.ranking_scores(ranked)
    assert len(theirs) == len(ranked)
    for name, their_name in {"map": "map", "mrr": "recip_rank"}.items():
        assert ours[name] == pytest.approx(np.mean([q[their_name] for q in theirs.values()]))


def test_nists_own_example(data_dir):
    qrels = map(str.split, (data_dir / "trec_eval" / "qrels.test").read_text().splitlines())
    relevant = {(query, name) for query, _, name, grade in qrels if int(grade) > 0}
    run = map(str.split, (data_dir / "trec_eval" / "results.test").read_text().splitlines())
    rows = sorted((query, name, float(score)) for query, _, name, _, score, _ in run)
    ranked = rank(*((int(q), score, (q, name) in relevant) for q, name, score in rows))
    # That run misses some relevant documents, where ours always rank every candidate.
    totals = collections.Counter(query for query, _ in sorted(relevant)).values()
    precisions = [
        pairs.average_precision(ranking.correct) * ranking.correct.sum() / total
        for ranking, total in zip(ranked, totals, strict=True)
    ]
    assert round(np.mean(precisions), 4) == 0.1785
    assert round(pairs.ranking_scores(ranked)["mrr"], 4) == 0.4064


def test_a_perfect_and_a_constant_scorer_on_trecqa(data_dir):
    examples = load_examples("tfds:trecqa", "test", Layout(("query", "candidate")))
    labels = np.array([int(example.label) for example in examples])
    perfect, constant = PairScorer(pairs.ranking_scores), PairScorer(pairs.ranking_scores)
    perfect.add(examples, np.eye(2)[labels])
    constant.add(examples, np.full((len(labels), 2), 0.5))
    mixed = [r for r in perfect.rankings() if 0 < r.correct.mean() < 1]
    assert (len(perfect.rankings()), len(mixed)) == (95, 68)
    assert (round(perfect.scores()["map"], 4), perfect.scores()["clean_map"]) == (0.9368, 1)
    # The files list right answers first, so ties must not keep their order.
    assert round(constant.scores()["map"], 4) == 0.3695


def test_duplicate_scores_by_hand():
    solved, too_weak = [(0, 0.9, 1), (0, 0.2, 0)], [(1, 0.6, 1)]
    wrong_one_first = [(2, 0.95, 0), (2, 0.8, 1)]
    left_alone, misanswered = [(3, 0.4, 0)], [(4, 0.7, 0)]
    ranked = rank(*solved, *too_weak, *wrong_one_first, *left_alone, *misanswered)
    assert pairs.duplicate_scores(ranked, threshold=0.7) == pytest.approx(
        {"accuracy": 5 / 7, "f1": 2 * 3 / (5 + 3), "qtp": 1 / 3, "qtn": 1 / 2, "threshold": 0.7}
    )


@pytest.mark.parametrize("seed", range(5))
def test_no_cut_has_a_better_f_half_than_the_chosen_one(seed):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 12, size=60) / 12
    labels = rng.random(60) < scores
    best = max(fbeta_score(labels, scores >= cut, beta=0.5) for cut in set(scores))
    chosen = pairs.best_threshold(scores, labels)
    assert fbeta_score(labels, scores >= chosen, beta=0.5) == pytest.approx(best)
    assert chosen not in scores
