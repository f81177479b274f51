"""Measures `answer`, its threshold and that of `dedupe`, and `familiarity`.

    python tools/studies/measure_matching.py [NAME ...]

Each of the functions that are named at the end adds its figures to results/matching.json.
DEPCNN_DATA_DIR needs BANKING77 as for measure_choices.py, and TREC, Quora and the COVID pairs.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from measure_choices import Rows, train_and_test
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_union

import depcnn_jax as dj
from depcnn_jax.apps.matching.matchers import Matcher, choose_threshold, encode, parser_of
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.support.storage import cache_dir, read_json, write_json
from depcnn_jax.tasks.evaluation.pairs import best_threshold

RESULTS = Path(__file__).parents[2] / "results" / "matching.json"
PAIRS = Layout(("text1", "text2"))
ENCODER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


def texts_of(rows: Rows) -> list[str]:
    return [text for text, _ in rows]


def best_matches(
    solved: Rows, asked: Sequence[str], matcher: Matcher = None, reranker: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the answer and the score of each question's best match."""
    faq = dj.Faq(matcher, texts_of(solved), [answer for _, answer in solved], reranker=reranker)
    best = [row["matches"][0] for row in faq.answer(asked, 1, threshold=0)]
    return np.array([m["answer"] for m in best]), np.array([m["score"] for m in best])


def thresholds() -> dict[str, Any]:
    return _thresholds(None, {"quora": 30_000, "covid_pairs": 30_000})


def encoder_thresholds() -> dict[str, Any]:
    return _thresholds(dj.load_transformer(ENCODER), {"quora": 4000})


def _thresholds(matcher: Matcher, most_pairs: dict[str, int]) -> dict[str, Any]:
    """Uses training parts alone, as the defaults were chosen here."""
    train, _ = train_and_test("banking77")
    solved, _ = train_and_test("banking77", ten_a_class=True)
    asked = sorted(set(train) - set(solved))
    answers, scores = best_matches(solved, texts_of(asked), matcher)
    _, strange = best_matches(solved, texts_of(train_and_test("trec")[0]), matcher)
    right = answers == [label for _, label in asked]
    measured: dict[str, Any] = {
        "answer": {
            str(least): {
                "answered": np.mean(scores >= least),
                "right": right[scores >= least].mean(),
                "strange_answered": np.mean(strange >= least),
            }
            for least in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
        }
    }
    for name, most in most_pairs.items():
        pairs = load_examples(f"tfds:{name}", "train", PAIRS)[:most]
        first, second = (
            encode(matcher, parser_of(matcher).parse([pair.texts[side] for pair in pairs]))
            for side in (0, 1)
        )
        scores = first.scores(rows := np.arange(len(pairs)), second, rows)
        same = np.array([pair.label == "1" for pair in pairs])
        measured[name] = {"best": best_threshold(scores, same)} | {
            str(least): {
                "precision": same[scores >= least].mean(),
                "recall": np.mean(scores[same] >= least),
            }
            for least in (0.7, choose_threshold(matcher, None, "dedupe"), 0.9)
        }
    return measured


def answer() -> dict[str, Any]:
    solved, test = train_and_test("banking77", ten_a_class=True)
    asked, truth = texts_of(test), [label for _, label in test]
    intents = np.array([label for _, label in solved])
    faq = dj.Faq(None, texts_of(solved), intents.tolist())
    measured = {
        "first": np.mean(best_matches(solved, asked)[0] == truth),
        "at_threshold": np.mean(np.equal([str(a["answer"]) for a in faq.answer(asked)], truth)),
    }
    words = TfidfVectorizer(sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    for name, tfidf in {"words": words, "characters": make_union(words, characters)}.items():
        table = tfidf.fit_transform(texts_of(solved))
        nearest = (tfidf.transform(asked) @ table.T).toarray().argmax(1)
        measured[f"tfidf_{name}"] = np.mean(intents[nearest] == truth)
    return measured


def pretrained_answer() -> dict[str, Any]:
    solved, test = train_and_test("banking77", ten_a_class=True)
    encoder, reranker = map(dj.load_transformer, (ENCODER, RERANKER))
    ways = {"encoder": (encoder, None), "reranker": (None, reranker), "both": (encoder, reranker)}
    return {
        name: np.mean(best_matches(solved, texts_of(test), *way)[0] == [label for _, label in test])
        for name, way in ways.items()
    }


def familiarity() -> dict[str, Any]:
    """Trains the default model on all 77 intents, and on 60 that each seed draws."""
    train, test = train_and_test("banking77")
    questions, runs = texts_of(train_and_test("trec")[1]), []
    for seed in range(3):
        intents = sorted({label for _, label in train})
        for left_out in (set(), set(np.random.default_rng(seed).choice(intents, 17, False))):
            texts, labels = zip(*(row for row in train if row[1] not in left_out), strict=True)
            model = (
                dj.TextClassifier(seed=seed, config={"data.seed": seed}).fit(texts, labels).model_
            )
            usual = model.predict([text for text, label in test if label not in left_out])
            strange = model.predict([t for t, label in test if label in left_out] or questions)
            is_usual, both = np.arange(len(usual) + len(strange)) < len(usual), usual + strange
            scores = np.array([row["familiarity"] for row in both])
            tops = [max(row["probabilities"].values()) for row in both]
            run: dict[str, Any] = {"against": "intents" if left_out else "trec", "seed": seed}
            run |= {"familiarity": roc_auc_score(is_usual, scores)}
            run |= {"top_probability": roc_auc_score(is_usual, tops)}
            run |= {"usual_refused": np.mean(scores[is_usual] < 0.05)}
            runs.append(run | {"strange_refused": np.mean(scores[~is_usual] < 0.05)})
            print(runs[-1], flush=True)
    return {"runs": runs}


def rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: rounded(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return round(float(value), 4) if isinstance(value, float | np.floating) else value


def measure(functions: Sequence[Callable[[], Any]], results: Path) -> None:
    """Runs the functions that the command line names, or else all, and records what they return."""
    figures = {function.__name__: function for function in functions}
    if unknown := set(sys.argv[1:]) - set(figures):
        sys.exit(f"no figure {min(unknown)}; choose from {', '.join(figures)}")
    jax.config.update("jax_compilation_cache_dir", str(cache_dir("compiled")))
    for name in sys.argv[1:] or figures:
        print(name, measured := rounded(figures[name]()), flush=True)
        write_json(results, (read_json(results) if results.exists() else {}) | {name: measured})


if __name__ == "__main__":
    measure([thresholds, encoder_thresholds, answer, pretrained_answer, familiarity], RESULTS)
