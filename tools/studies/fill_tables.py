"""Fills the marked tables of the pages in docs/ from the files in results/.

    python tools/studies/fill_tables.py

A table stands between `<!-- table: NAME -->` and `<!-- end -->`, and the function of that name
gives its rows, with the header first. The papers' own figures are written here.
"""

import re
import statistics
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from flax.traverse_util import flatten_dict

from depcnn_jax.experiments.reporting.comparison import lead, points
from depcnn_jax.support.storage import read_json
from depcnn_jax.tasks.evaluation.significance import LEVEL, summarize

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
PAGES = [ROOT / "docs" / "replication.md", ROOT / "docs" / "results.md"]
_MARKED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)

Cell = dict[str, Any]
Rows = Iterator[Sequence[Any]]
TABLES: dict[str, Callable[[], Rows]] = {}


def table(rows: Callable[[], Rows]) -> Callable[[], Rows]:
    TABLES[rows.__name__] = rows
    return rows


def filled(page: str) -> str:
    def replace(match: re.Match) -> str:
        header, *rows = TABLES[match[2]]()
        lines = [_line(header), "|---" * len(header) + "|", *map(_line, rows)]
        return "\n".join([match[1], *lines, "", match[3]])

    return _MARKED.sub(replace, page)


def _line(row: Sequence[Any]) -> str:
    return f"| {' | '.join(map(str, row))} |"


def result(name: str) -> Any:
    return read_json(RESULTS / f"{name}.json")


def cell(study: str, *values: str) -> Cell:
    """Returns the cell with those values of the varied keys, or nothing if it has not been run."""
    if not (RESULTS / f"{study}.json").exists():
        return {}
    [match] = (c for c in result(study)["cells"] if tuple(c["values"].values()) == values)
    return match


def score(cell: Cell, name: str = "") -> str:
    """Shows the mean and spread of a test score, by default MAP or accuracy."""
    if not cell.get("runs"):
        return "not run"
    return points(cell["test"][name or ("map" if "map" in cell["test"] else "accuracy")])


def bold_if_significant(text: str, cell: Cell) -> str:
    is_significant = cell.get("difference", {}).get("verdict") in ("better", "worse")
    return f"**{text}**" if is_significant else text


def gain(cell: Cell) -> str:
    """Shows the difference from the first value that the study varies, with its interval."""
    return bold_if_significant(lead(cell.get("difference", {})), cell)


def corrected_gain(test: dict[str, Any]) -> str:
    """Shows one of several differences that were corrected together by Holm's method."""
    return f"**{lead(test)}**" if test["p_holm"] < LEVEL else lead(test)


def link(study: str, text: str) -> str:
    return f"[{text}](../results/{study}.json)" if (RESULTS / f"{study}.json").exists() else text


def percent(*proportions: float) -> str:
    return f"{100 * statistics.mean(proportions):.1f}"


def means_by(runs: Sequence[dict], group: str, *keys: str) -> Rows:
    """Yields each value of the key `group`, with its runs' means. A dot reaches into a dict."""
    for name in dict.fromkeys(run[group] for run in runs):
        alike = [flatten_dict(run, sep=".") for run in runs if run[group] == name]
        yield name, *(percent(*(run[key] for run in alike)) for key in keys)


@table
def shipped() -> Rows:
    yield "config", "seeds", "accuracy", "paper"
    for name, paper in [
        ("trec:depcnn", "95.0"),
        ("trec:dtbcnn", "96.0"),
        ("sst5:depcnn", "44.3"),
        ("sst5:dtbcnn", "49.9 (mean), 51.4 (best)"),
    ]:
        ours = cell(study := f"shipped-{name.replace(':', '-')}")
        yield link(study, f"`{name}`"), len(ours.get("runs", ())) or "", score(ours), paper


@table
def syntax() -> Rows:
    yield "test sentences", "count", "chains", "random trees", "weak", "strong", "true trees"
    tests = result("syntax")["tests"]
    for title in dict.fromkeys(test["slice"] for test in tests):
        rows = {test["trees"]: test for test in tests if test["slice"] == title}
        gains = {trees: corrected_gain(test) for trees, test in rows.items()}
        chains = [rows["weak"]["examples"], percent(rows["weak"]["chain"]["mean"])]
        yield title, *chains, *(gains.get(k, "") for k in ("random", "weak", "strong", "true"))


_TUNED_SETS = {"roles": "nested clauses", "trec": "TREC", "sick": "SICK entailment"}
_TUNED_MODELS = {
    "pooled": "pooled head",
    "depcnn": "depCNN",
    "chain": "d-TBCNN on chains",
    "parsed": "d-TBCNN on parses",
    "true": "d-TBCNN on true trees",
}


@table
def tuned_syntax() -> Rows:
    yield "model", "against", *(link(f"tuned-syntax-{k}", n) for k, n in _TUNED_SETS.items())
    tests = result("tuned-syntax")["tests"]
    gains = {(t["model"], t["against"], t["set"]): corrected_gain(t) for t in tests}
    for pair in dict.fromkeys((test["model"], test["against"]) for test in tests):
        names = (_TUNED_MODELS[model] for model in pair)
        yield *names, *(gains.get((*pair, key), "") for key in _TUNED_SETS)


_SPAN_SETS = {"semeval2010": ("SemEval", "f1"), "mams": ("MAMS", "accuracy")}


@table
def span_syntax() -> Rows:
    yield "set", "rows", "vectors", "parses", "over chains", "over random trees"
    gains = {(t["condition"], t["against"]): t for t in result("span-syntax")["tests"]}
    for condition in dict.fromkeys(condition for condition, _ in gains):
        key, rows, vectors = condition.split("-")
        (name, kind), study = _SPAN_SETS[key], f"span-syntax-{condition}"
        yield (
            name,
            rows.replace("1000", "1,000"),
            vectors.replace("minilm", "tuned MiniLM"),
            link(study, score(cell(study, "parsed"), kind)),
            *(corrected_gain(gains[condition, control]) for control in ("chain", "random")),
        )


_WITH_MODES = {"trec": "TREC", "sst5": "SST-5", "sst2": "SST-2", "trecqa": "TREC-QA"}


@table
def depth() -> Rows:
    yield "set", "runs", "depCNN (paper)", "over the CNN", "paper's gain"
    for key, name, paper_cnn, paper in [
        ("trec", "TREC", 93.6, 95.0),
        ("sst5", "SST-5", 43.2, 44.3),
        ("sst2", "SST-2", 82.9, 83.4),
        ("trecqa", "TREC-QA", 73.3, 75.0),
        ("mr", "MR", 80.2, 81.1),
        ("cr", "CR", 81.4, 83.1),
        ("mpqa", "MPQA", 79.9, 80.7),
        ("quora", "Quora", 79.3, 79.7),
        ("kuake_qic", "KUAKE-QIC", 0, 0),
        ("covid_pairs", "COVID pairs", 0, 0),
    ]:
        study, mode = f"depth-{key}", ["static"] if key in _WITH_MODES else []
        ours = cell(study, "depcnn", *mode)
        shown = score(ours) + (f" ({paper})" if paper else "")
        if cell(f"shipped-{key}-depcnn"):
            shown = "[above](#the-shipped-configs)"
        their_gain = f"{paper - paper_cnn:+.1f}" if paper else ""
        yield link(study, name), len(ours["runs"]), shown, gain(ours), their_gain


@table
def controls() -> Rows:
    yield "model", "seeds", "chains", "random trees", "shuffled relations"
    for model, model_name in {"depcnn": "depCNN", "dtbcnn": "d-TBCNN"}.items():
        for key in ("trec", "sst5"):
            parsed, *others = result(study := f"controls-{model}-{key}")["cells"]
            name, gains = link(study, f"{model_name}, {_WITH_MODES[key]}"), [*map(gain, others), ""]
            yield name, len(parsed["runs"]), *gains[:3]


@table
def baselines() -> Rows:
    studies = {f"baselines-{key}": _WITH_MODES[key] for key in ("trec", "sst5", "trecqa")}
    yield "recipe", *(link(study, name) for study, name in studies.items())
    papers: dict[str, tuple] = {
        "svm": (86.4, 30.9, None),
        "svm_tags": (89.6, 29.7, None),
        "paragraph_vectors": (42.3, 41.0, 52.7),
        "rnn": (73.8, 33.1, None),
        "gru": (92.8, 42.0, None),
        "lstm": (90.0, 42.9, None),
    }
    for recipe in [c["values"]["recipe"] for c in result("baselines-trec")["cells"][1:]]:
        row = [f"`{recipe}`"]
        for study, paper in zip(studies, papers.get(recipe, [None] * 3), strict=True):
            ours = cell(study, recipe)
            row.append(bold_if_significant(score(ours), ours) + (f" ({paper})" if paper else ""))
        yield row


@table
def pooling() -> Rows:
    yield "model", "SST-5, global pooling", "gain from slots", "paper's gain", "SST-2, with slots"
    for model, name, five, five_with_slots, two in [
        ("dtbcnn", "d-TBCNN", 49.39, 49.94, 87.9),
        ("ctbcnn", "c-TBCNN", 48.48, 48.69, 86.8),
    ]:
        whole, slots = result(study := f"pooling-{model}")["cells"]
        gains = gain(slots), f"{five_with_slots - five:+.2f}"
        binary = f"{score(slots, 'binary_accuracy')} ({two})"
        yield link(study, name), f"{score(whole)} ({five:.1f})", *gains, binary


@table
def systems() -> Rows:
    def shown(study: str, source: Any, name: str = "") -> str:
        return f"{link(study, score(cell(study), name))} ({source})" if source else ""

    yield "recipe", "SST-5", "SST-2", "TREC"
    for recipe, five, two, trec in [
        ("max_tdnn", 37.4, 77.1, None),
        ("dcnn", 48.5, 86.8, 93.0),
        ("adasent", None, None, 92.4),
        ("recursive", 43.2, 82.4, 90.2),
        ("mv_rnn", 44.4, 82.9, None),
        ("rntn", 45.7, 85.4, None),
        ("deep_recursive", 49.8, 86.6, None),
        ("binary_tree_lstm", 51.0, 88.0, None),
        ("ctbcnn", None, None, 94.8),
        ("svm_questions", None, None, 95.0),
    ]:
        sst = f"system-sst5-{recipe}"
        on_sst = shown(sst, five), shown(sst, two, "binary_accuracy")
        yield f"`{recipe}`", *on_sst, shown(f"system-trec-{recipe}", trec)


def choice_scores(part: str, method: str, name: str = "accuracy") -> list[float]:
    """Returns each seed's value for a method, on a set and its rows, such as `trec/all`."""
    runs = result("choices").items()
    return [run[name] for key, run in runs if key.startswith(f"{part}/{method}/")]


def choice(part: str, method: str) -> str:
    scores = choice_scores(part, method)
    return points(summarize(scores)) if scores else ""


@table
def choices() -> Rows:
    sets = "BANKING77, ten a class", "BANKING77", "TREC", "SST-5"
    yield "method", *sets, "MB", "training, s", "texts a second"
    for method, name in {
        "blend": "`blend`",
        "tfidf": "TF-IDF of words and characters, linear SVM",
        "table_mean": "mean subword vector, logistic regression",
        "minilm": "`all-MiniLM-L6-v2`, frozen, logistic regression",
    }.items():
        few = choice("banking77/ten", method)
        whole = [choice(f"{key}/all", method) for key in ("banking77", "trec", "sst5")]
        size = choice_scores("banking77/all", method, "bytes")[0]
        timed = result("choices")[f"speed/{method}"]
        rate = round(timed["texts_a_second"], -1 if timed["texts_a_second"] < 1000 else -2)
        yield name, few, *whole, round(size / 1e6), f"{timed['train_seconds']:.0f}", f"{rate:,}"


@table
def best() -> Rows:
    yield "set", "score", "over depCNN", "papers' best run"
    for name, study, values, paper in [
        ("TREC", "shipped-trec-best", [], 96.0),
        ("SST-5", "shipped-sst5-best", [], 51.4),
        ("TREC-QA", "best-trecqa", ["soft_match"], 75.0),
        ("Quora", "best-quora", ["soft_match"], 80.4),
    ]:
        ours = cell(study, *values)
        yield link(study, name), score(ours), gain(ours), paper


@table
def transformers() -> Rows:
    def default(study: str, name: str = "") -> str:
        return link(study, score(result(study)["cells"][1], name))

    models = {"minilm": "MiniLM", "multilingual": "multilingual MiniLM", "cross": "cross-encoder"}
    models |= {"mpnet": "MPNet", "roberta": "RoBERTa"}
    yield "set", "default", "transformer", "fine-tuned"
    for title, key, kind, ours in [
        ("BANKING77, ten a class", "banking77_few", "", choice("banking77/ten", "blend")),
        ("BANKING77", "banking77", "", choice("banking77/all", "blend")),
        ("TREC", "trec", "", choice("trec/all", "blend")),
        ("SST-5", "sst5", "", choice("sst5/all", "blend")),
        ("TREC-QA, raw MAP", "trecqa", "", default("best-trecqa")),
        ("xSID", "xsid", "", default("default-xsid")),
        ("xSID, from its English rows", "xsid_english", "", default("default-xsid_english")),
        ("HINT3", "hint3", "", default("default-hint3")),
        ("NLU++, micro F1", "nlupp", "micro_f1", default("nlupp", "micro_f1")),
        ("SICK entailment", "sick_entailment", "", default("sick-entailment")),
        ("SICK, Pearson", "sick_relatedness", "pearson", default("sick-relatedness", "pearson")),
    ]:
        for model, name in models.items():
            if tuned := cell(study := f"transformer-{key}-{model}"):
                yield title, ours, name, link(study, score(tuned, kind))


@table
def spans() -> Rows:
    yield "set", "model", "score"
    for key, part, model, study in [
        ("semeval2010", "", "default, with spaCy", "spans-semeval2010"),
        ("semeval2010", "", "default, with no parser or download", "spans-semeval2010_no_parser"),
        ("semeval2010", "", "`transformer`", "transformer-semeval2010-minilm"),
        ("semeval2010", ", from 1,000 rows", "default, with spaCy", "spans-semeval2010_1000"),
        ("mams", "", "default, with spaCy", "spans-mams"),
        ("mams", "", "`transformer`", "transformer-mams-minilm"),
    ]:
        name, kind = _SPAN_SETS[key]
        yield name + part, model, link(study, score(cell(study), kind))


@table
def new_questions() -> Rows:
    yield "config", "accuracy", "F1", "QTP", "QTN"
    for ours in result("component-quora")["cells"]:
        scores = (score(ours, name) for name in ("accuracy", "f1", "qtp", "qtn"))
        yield f"`{ours['values']['config']}`", *scores


@table
def labels() -> Rows:
    yield "set", "`svm_chars`", "default", "difference"
    for name, study, kind in [
        ("NLU++ banking, micro F1", "nlupp", "micro_f1"),
        ("SICK relatedness, Pearson", "sick-relatedness", "pearson"),
        ("SICK entailment, accuracy", "sick-entailment", "accuracy"),
    ]:
        baseline, ours = result(study)["cells"]
        yield link(study, name), score(baseline, kind), score(ours, kind), gain(ours)


@table
def new_intents() -> Rows:
    yield "model", "all intents", "old", "new"
    yield from means_by(result("fine_tuning")["intents"], "way", "all", "old", "new")


@table
def more_rows() -> Rows:
    yield "model", "absent classes, before", "after"
    keys = "before.lacking", "after.lacking"
    yield from means_by(result("fine_tuning")["same_kind"], "case", *keys)


@table
def familiarity() -> Rows:
    yield "strange texts", "AUROC", "AUROC of top probability", "usual refused", "strange refused"
    names = {"trec": "TREC's questions", "intents": "17 intents left out of training"}
    keys = "familiarity", "top_probability", "usual_refused", "strange_refused"
    for against, *means in means_by(result("matching")["familiarity"]["runs"], "against", *keys):
        yield names[against], *means


@table
def answer() -> Rows:
    yield "similarity", "right intent first"
    names = {"first": "`answer`", "tfidf_words": "TF-IDF of words"}
    for key, name in (names | {"tfidf_characters": "TF-IDF of words and characters"}).items():
        yield name, percent(result("matching")["answer"][key])
    names = {"encoder": "MiniLM as the model", "reranker": "the reranker", "both": "both"}
    for key, name in names.items():
        yield f"`answer` with {name}", percent(result("matching")["pretrained_answer"][key])


@table
def answer_thresholds() -> Rows:
    yield "threshold", "answered", "right among those", "TREC's questions answered"
    encoder = result("matching")["encoder_thresholds"]["answer"]
    for threshold, row in result("matching")["thresholds"]["answer"].items():
        keys = "answered", "right", "strange_answered"
        if threshold in ("0.3", "0.5", "0.7"):
            cells = (f"{percent(row[k])} ({percent(encoder[threshold][k])})" for k in keys)
            yield threshold, *cells


@table
def dedupe_thresholds() -> Rows:
    yield "pairs", "best threshold", "default", "precision there", "recall there"
    for name, figures, key, default in [
        ("Quora", "thresholds", "quora", "0.78"),
        ("COVID pairs", "thresholds", "covid_pairs", "0.78"),
        ("Quora, with MiniLM", "encoder_thresholds", "quora", "0.85"),
    ]:
        row = result("matching")[figures][key]
        scores = (percent(row[default][score]) for score in ("precision", "recall"))
        yield name, f"{row['best']:.2f}", default, *scores


@table
def unlabelled() -> Rows:
    yield "labels", "seeds", "without the pool", "teacher", "student", "its calibration error"
    for case, name in {
        "banking77": "BANKING77, ten a class",
        "mpnet": "the same, taught by MPNet",
        "skewed": "the same, with a skewed pool",
        "trec": "TREC, 500",
        "sst2": "SST-2, 500",
        "nlupp": "NLU++, 500, micro F1",
        "semeval2010": "SemEval-2010, 500, F1",
    }.items():
        if runs := [run for run in result("unlabelled")["runs"] if run["case"] == case]:
            models = ("without_pool", "teacher", "student")
            scores = [points(summarize([run[model] for run in runs])) for model in models]
            if dropped := sum(run["kept"] != "student" for run in runs):
                scores[-1] += f", not kept in {dropped}"
            errors = [run["test"].get("calibration_error") for run in runs]
            error = "" if dropped or None in errors else f"{statistics.mean(errors):.3f}"
            yield name, len(runs), *scores, error


@table
def unlabelled_costs() -> Rows:
    yield "on BANKING77", "measured"
    measured = result("unlabelled")
    if sizes := [run["export_megabytes"] for run in measured["runs"] if "export_megabytes" in run]:
        yield "the student's export with `--int8`, at most", f"{max(sizes):.1f} MB"
    if speed := measured.get("speed"):
        yield f"the whole run, on {speed['cores']} cores", f"{speed['seconds']:.0f} s"
        for key in ("without_pool", "teacher", "student"):
            name = "the model without the pool" if key == "without_pool" else f"the {key}"
            yield f"texts a second, of {name} so exported", f"{speed[key]['texts_a_second']:,.0f}"


@table
def wrong_labels() -> Rows:
    runs = result("labels")["audit"]
    yield "order", "average precision"
    for method in (key for key in runs[0] if key != "seed"):
        name = "`audit`" if method == "audit" else f"cleanlab's `{method}`"
        yield name, points(summarize([run[method] for run in runs]))


@table
def chosen_rows() -> Rows:
    yield "set", "random rows", "`suggest`", "gain with each seed", "mean gain"
    names = {"banking77": "BANKING77", "trec": "TREC", "nlupp_banking": "NLU++ banking, micro F1"}
    runs = result("labels")["suggest"]
    for name, *means in means_by(runs, "set", "random", "suggested"):
        gains = [100 * (run["suggested"] - run["random"]) for run in runs if run["set"] == name]
        each = ", ".join(f"{gain:+.1f}" for gain in gains)
        yield names[name], *means, each, f"{statistics.mean(gains):+.1f}"


@table
def gate() -> Rows:
    runs, power = result("labels")["gate"], result("labels")["power"]
    power = [run for run in power if run["rows"] in (200, 500, 1000, 2000)]
    yield "the new model is", *(f"{run['rows']:,} rows" for run in power)
    names = {"accuracy": "accuracy", "map": "MAP", "micro_f1": "micro F1", "r2": "R²"}
    for key, name in (names | {"r2_skewed": "R², with skewed labels"}).items():
        highest = (
            max(run["passed"] for run in runs if (run["score"], run["rows"]) == (key, file["rows"]))
            for file in power
        )
        yield f"worse by the margin in {name}", *map(percent, highest)
    yield "as good, on BANKING77", *(percent(run["passed"]) for run in power)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
