"""Measures `audit`, `suggest` and `evaluate --against`.

    python tools/studies/measure_labels.py [FIGURE ...]

The figures are audit, suggest, gate and power. Each is added to results/labels.json.
`audit` needs the extra `alternatives`. DEPCNN_DATA_DIR needs TREC, and a train.csv and a test.csv
in banking77/ (text, category) and in nlupp_banking/ (text, label).
"""

import functools
import itertools
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import gate_cases
import numpy as np
from measure_choices import Rows, train_and_test, write_csv
from measure_matching import measure
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import average_precision_score

import depcnn_jax as dj
from depcnn_jax.apps.labelling import audit as auditing
from depcnn_jax.apps.labelling.out_of_fold import judge_labels
from depcnn_jax.apps.predicting import layout_for
from depcnn_jax.apps.release.gate import MARGIN
from depcnn_jax.apps.release.scoring import Scored, labelled_rows, learnt_rows, score_rows
from depcnn_jax.experiments.fitting import blend
from depcnn_jax.inference.model import Model
from depcnn_jax.inputs.files.reader import Layout
from depcnn_jax.inputs.sources import load_examples
from depcnn_jax.tasks.evaluation.noninferiority import Gains, significant_losses
from depcnn_jax.trees.tree import as_string

RESULTS = Path(__file__).parents[2] / "results" / "labels.json"
SEEDS = (0, 1, 2)
FILE_SIZES = (100, 200, 300, 500, 1000, 2000, 3000)
SCRATCH = tempfile.TemporaryDirectory()


def scratch(name: str) -> Path:
    return Path(SCRATCH.name, name)


def parts(name: str) -> list[Rows]:
    if name != "nlupp_banking":
        return train_and_test(name)
    layout = Layout(label_sets=True)
    files = (Path(os.environ["DEPCNN_DATA_DIR"], name, f"{p}.csv") for p in ("train", "test"))
    read = (load_examples(str(file), "train", layout) for file in files)
    return [[(as_string(example.text), example.label) for example in part] for part in read]


def names_in(cell: str) -> list[str]:
    return [] if cell == "[]" else cell.split(";")


def fit(name: str, rows: Sequence[tuple[str, str]], seed: int) -> Model:
    """Trains the default model, with no row held out for testing."""
    labels = [names_in(label) if name == "nlupp_banking" else label for _, label in rows]
    estimator = dj.TextClassifier(seed=seed, config={"data.seed": seed})
    return estimator.fit([text for text, _ in rows], labels).model_


@functools.cache
def whole_model(name: str, seed: int) -> Model:
    return fit(name, parts(name)[0], seed)


def scored_on_test(name: str, model: Model) -> Scored:
    path = write_csv(scratch("test.csv"), parts(name)[1])
    rows = labelled_rows([model], path, layout_for(model, {}))
    [is_learnt] = learnt_rows([rows], [model.learnt], model.fitted_task)
    return score_rows(model, rows).where(~is_learnt)


def with_wrong_labels(rows: Rows, seed: int, count: int = 3000) -> tuple[Rows, np.ndarray]:
    """Draws rows, and changes a tenth of their labels: half to the nearest class, half at random.

    The nearest class is the one whose mean TF-IDF vector has the largest cosine.
    """
    rng = np.random.default_rng(seed)
    drawn = [rows[row] for row in rng.permutation(len(rows))[:count]]
    classes, labels = np.unique([label for _, label in drawn], return_inverse=True)
    table = TfidfVectorizer(sublinear_tf=True).fit_transform([text for text, _ in drawn])
    means = np.eye(len(classes))[labels].T @ table
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    nearest = (means @ means.T - 2 * np.eye(len(classes))).argmax(1)

    changed = rng.permutation(len(drawn))[: len(drawn) // 10]
    near, far = np.array_split(changed, 2)
    labels[near] = nearest[labels[near]]
    labels[far] = (labels[far] + rng.integers(1, len(classes), len(far))) % len(classes)
    noisy = [(text, str(classes[n])) for (text, _), n in zip(drawn, labels, strict=True)]
    return noisy, np.isin(np.arange(len(drawn)), changed)


def audit() -> list[dict[str, Any]]:
    """Scores the command's order, and cleanlab's orders from the same probabilities."""
    from cleanlab.rank import get_label_quality_scores

    kept: list[Any] = []

    def keeping(inputs: Any) -> Any:
        kept[:] = inputs.task.targets(inputs.given.train), judge_labels(inputs)
        return kept[1]

    runs = []
    for seed in SEEDS:
        rows, is_wrong = with_wrong_labels(parts("banking77")[0], seed)
        config = dj.load_config("classify")
        config.data.train = write_csv(scratch("noisy.csv"), rows)
        with mock.patch.object(auditing, "judge_labels", keeping):
            ranked = sorted(dj.audit(config)["rows"], key=lambda record: record["row"])
        suspicion = [record["suspicion"] for record in ranked]
        run = {"seed": seed, "audit": average_precision_score(is_wrong, suspicion)}
        labels, judgements = kept
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy"):
            quality = get_label_quality_scores(labels, judgements.probabilities, method=method)
            run[method] = average_precision_score(is_wrong, -quality)
        runs.append(run)
        print(run, flush=True)
    return runs


def labelling_run(name: str, pool_and_test: Sequence[Rows], seed: int) -> dict[str, Any]:
    """Labels two rows a class, and then eight rounds of 77, or as many more at random."""
    pool, test = pool_and_test
    order = np.random.default_rng(seed).permutation(len(pool)).tolist()
    by_class: dict[str, list[int]] = {}
    for row in order:
        for label in names_in(pool[row][1]):
            by_class.setdefault(label, []).append(row)
    first = sorted({row for rows in by_class.values() for row in rows[:2]})
    at_random = first + [row for row in order if row not in first][: 8 * 77]

    # The labels' column carries each row's place, and `suggest` ignores a column that is full.
    path = write_csv(scratch("pool.csv"), [(pool[row][0], str(row)) for row in order])
    suggested = list(first)
    for _ in range(8):
        # The network would be most of this study's time, so only the last two models have one.
        with mock.patch.object(blend, "trains_a_network", return_value=False):
            model = fit(name, [pool[row] for row in suggested], seed)
        suggested += [int(record["label"]) for record in dj.suggest(model, path, 77)]

    # Neither model is scored on a row that either has learnt.
    new, old = (fit(name, [pool[row] for row in rows], seed) for rows in (suggested, at_random))
    result = dj.evaluate(new, write_csv(scratch("test.csv"), test), against=old)
    scores = {"suggested": result["new"][result["score"]], "random": result["old"][result["score"]]}
    print(run := {"set": name, "seed": seed, "rows": len(suggested), **scores}, flush=True)
    return run


def suggest() -> list[dict[str, Any]]:
    names = ("banking77", "trec", "nlupp_banking")
    return [labelling_run(name, parts(name), seed) for name in names for seed in SEEDS]


def gate() -> list[dict[str, Any]]:
    """Counts how often a model passes that is worse by just the margin."""
    runs = []
    for (score, case), harm in itertools.product(gate_cases.CASES.items(), gate_cases.HARMS):
        new, old = gate_cases.population(case, harm)
        for rows in FILE_SIZES:
            passed = gate_cases.pass_rate(case, new, old, rows, files=2000)
            runs.append({"score": score, "harm": harm, "rows": rows, "passed": passed})
    return runs


def power() -> list[dict[str, Any]]:
    """Draws files from the test rows of two seeds' models, with the two made equally good."""
    old, new = (scored_on_test("banking77", whole_model("banking77", seed)) for seed in (0, 1))
    ours, theirs = (s.task.outcomes(s.examples, s.logits) for s in (new, old))
    gains, classes = np.subtract(ours, theirs), new.task.targets(new.examples)
    rng, runs = np.random.default_rng(0), []

    def passes(rows: int) -> tuple[bool, bool]:
        """Tells whether a file passes in its score, and whether in that and in every class."""
        drawn = rng.integers(len(gains), size=rows)
        file = gains[drawn] * rng.choice([-1, 1], rows)
        in_score = Gains(file, 1.0).interval()[0] > -MARGIN
        counted = (np.ones(rows, bool), file < 0, file > 0)
        counts = (np.bincount(classes[drawn][each], minlength=new.task.outputs) for each in counted)
        return in_score, in_score and not significant_losses(*counts, margin=MARGIN).any()

    for rows in FILE_SIZES:
        in_score, passed = np.mean([passes(rows) for _ in range(2000)], 0)
        run = {"rows": rows, "passed": passed, "passed_in_score": in_score}
        runs.append(run | {"differing": np.mean(gains != 0)})
    return runs


if __name__ == "__main__":
    measure([audit, suggest, gate, power], RESULTS)
