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
    for name, study, paper in [
        ("trec:depcnn", "shipped-trec", "95.0"),
        ("trec:dtbcnn", "shipped-trec", "96.0"),
        ("sst5:depcnn", "shipped-sst5", "44.3"),
        ("sst5:dtbcnn", "shipped-sst5", "49.9 (mean), 51.4 (best)"),
    ]:
        ours = cell(study, name.partition(":")[2])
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
    yield "on a tuned MiniLM", *(link(f"tuned-syntax-{k}", name) for k, name in _TUNED_SETS.items())
    scores = {
        each["values"]["recipe"]: score(each)
        for key in _TUNED_SETS
        for each in result(f"tuned-syntax-{key}")["cells"]
    }
    for model, name in _TUNED_MODELS.items():
        yield name, *(scores.get(f"{key}-{model}", "") for key in _TUNED_SETS)


@table
def tuned_syntax_gains() -> Rows:
    yield "model", "against", *_TUNED_SETS.values()
    tests = result("tuned-syntax")["tests"]
    gains = {(t["model"], t["against"], t["set"]): corrected_gain(t) for t in tests}
    for pair in dict.fromkeys((test["model"], test["against"]) for test in tests):
        names = (_TUNED_MODELS[model] for model in pair)
        yield *names, *(gains.get((*pair, key), "") for key in _TUNED_SETS)


_WITH_MODES = {"trec": "TREC", "sst5": "SST-5", "sst2": "SST-2", "trecqa": "TREC-QA"}


@table
def depth() -> Rows:
    yield "set", "runs", "CNN", "depCNN", "difference", "paper's CNN", "paper's depCNN"
    for key, name, *paper in [
        ("trec", "TREC", 93.6, 95.0),
        ("sst5", "SST-5", 43.2, 44.3),
        ("sst2", "SST-2", 82.9, 83.4),
        ("trecqa", "TREC-QA", 73.3, 75.0),
        ("mr", "MR", 80.2, 81.1),
        ("cr", "CR", 81.4, 83.1),
        ("mpqa", "MPQA", 79.9, 80.7),
        ("quora", "Quora", 79.3, 79.7),
        ("kuake_qic", "KUAKE-QIC", "", ""),
        ("covid_pairs", "COVID pairs", "", ""),
    ]:
        study, mode = f"depth-{key}", ["static"] if key in _WITH_MODES else []
        cnn, ours = cell(study, "cnn", *mode), cell(study, "depcnn", *mode)
        yield link(study, name), len(ours["runs"]), score(cnn), score(ours), gain(ours), *paper


@table
def controls() -> Rows:
    yield "model", "seeds", "parser's trees", "chains", "random trees", "shuffled relations"
    for model, model_name in {"depcnn": "depCNN", "dtbcnn": "d-TBCNN"}.items():
        for key in ("trec", "sst5"):
            parsed, *others = result(study := f"controls-{model}-{key}")["cells"]
            name, gains = link(study, f"{model_name}, {_WITH_MODES[key]}"), [*map(gain, others), ""]
            yield name, len(parsed["runs"]), score(parsed), *gains[:3]


@table
def baselines() -> Rows:
    studies = {f"baselines-{key}": _WITH_MODES[key] for key in ("trec", "sst5", "trecqa")}
    yield "recipe", *(link(study, name) for study, name in studies.items())
    papers: dict[str, tuple] = {
        "depcnn": (95.0, 44.3, 75.0),
        "svm": (86.4, 30.9, None),
        "svm_tags": (89.6, 29.7, None),
        "paragraph_vectors": (42.3, 41.0, 52.7),
        "rnn": (73.8, 33.1, None),
        "gru": (92.8, 42.0, None),
        "lstm": (90.0, 42.9, None),
    }
    for recipe in [c["values"]["recipe"] for c in result("baselines-trec")["cells"]]:
        row = [f"`{recipe}`"]
        for study, paper in zip(studies, papers.get(recipe, [None] * 3), strict=True):
            ours = cell(study, recipe)
            row.append(bold_if_significant(score(ours), ours) + (f" ({paper})" if paper else ""))
        yield row


@table
def pooling() -> Rows:
    yield "model", "pooling", "SST-5", "difference", "paper", "SST-2", "paper"
    for model, name, kind, five, two in [
        ("dtbcnn", "d-TBCNN", "global", 49.4, ""),
        ("dtbcnn", "d-TBCNN", "k_slot", 49.9, 87.9),
        ("ctbcnn", "c-TBCNN", "global", 48.5, ""),
        ("ctbcnn", "c-TBCNN", "three_slot", 48.7, 86.8),
    ]:
        ours = cell(study := f"pooling-{model}", kind)
        binary = score(ours, "binary_accuracy")
        yield link(study, name), f"`{kind}`", score(ours), gain(ours), five, binary, two


@table
def dropout_by_word() -> Rows:
    yield "set", "by use", "by word", "difference"
    for key in ("trec", "sst5"):
        results = result(study := f"dropout-{key}")
        scores = [points(each["dev"]["accuracy"]) for each in results["cells"]]
        yield link(study, _WITH_MODES[key]), *scores, gain(results["cells"][1])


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
    """Returns each seed's value for a method, on a set and its rows, such as `trec/100`."""
    runs = result("choices").items()
    return [run[name] for key, run in runs if key.startswith(f"{part}/{method}/")]


def choice(part: str, method: str, name: str = "accuracy") -> str:
    scores = choice_scores(part, method, name)
    return points(summarize(scores)) if scores else ""


@table
def choices() -> Rows:
    sets = "BANKING77, ten a class", "with a typo", "BANKING77", "TREC", "SST-5"
    yield "method", *sets, "MB", "training, s", "texts a second"
    for method, name in {
        "blend": "`blend`",
        "tfidf": "TF-IDF of words and characters, linear SVM",
        "fasttext": "fastText",
        "table_mean": "mean subword vector, logistic regression",
        "minilm": "`all-MiniLM-L6-v2`, frozen, logistic regression",
        "setfit": "the same, tuned as in SetFit",
        "blend_mpnet": "`blend` on `all-mpnet-base-v2`",
    }.items():
        few = [choice("banking77/ten", method, kind) for kind in ("accuracy", "typos")]
        whole = [choice(f"{key}/all", method) for key in ("banking77", "trec", "sst5")]
        sizes = [choice_scores(f"banking77/{rows}", method, "bytes") for rows in ("all", "ten")]
        speed = ["", ""]
        if timed := result("choices").get(f"speed/{method}"):
            rate = timed["texts_a_second"]
            speed = [f"{timed['train_seconds']:.0f}", f"{round(rate, -1 if rate < 1000 else -2):,}"]
        yield name, *few, *whole, round((sizes[0] or sizes[1])[0] / 1e6), *speed


@table
def few_rows() -> Rows:
    def shown(part: str) -> str:
        others = (choice_scores(part, method) for method in ("tfidf", "table_mean", "fasttext"))
        return f"{choice(part, 'blend')} ({percent(*max(others, key=statistics.mean))})"

    yield "set", "100 rows", "1,000 rows"
    for name in ("BANKING77", "TREC", "SST-5", "MR", "CR", "MPQA", "KUAKE-QIC"):
        key = {"SST-5": "sst5", "KUAKE-QIC": "kuake_qic"}.get(name, name.lower())
        yield name, shown(f"{key}/100"), shown(f"{key}/1000")


@table
def best() -> Rows:
    yield "set", "score", "over depCNN", "with contextual vectors", "papers' best run"
    for name, study, values, contextual, paper in [
        ("TREC", "shipped-trec", ["best"], ["contextual-trec", "best"], 96.0),
        ("SST-5", "shipped-sst5-best", [], ["contextual-sst5"], 51.4),
        ("TREC-QA", "best-trecqa", ["soft_match"], ["contextual-trecqa"], 75.0),
        ("Quora", "best-quora", ["soft_match"], [], 80.4),
    ]:
        ours = cell(study, *values)
        with_context = link(contextual[0], score(cell(*contextual))) if contextual else ""
        yield link(study, name), score(ours), gain(ours), with_context, paper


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
    yield "model", "before", "after", "absent classes, before", "absent classes, after"
    keys = "before.all", "after.all", "before.lacking", "after.lacking"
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
        yield threshold, *(f"{percent(row[k])} ({percent(encoder[threshold][k])})" for k in keys)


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
def wrong_labels() -> Rows:
    runs = result("labels")["audit"]
    yield "order", *(f"seed {run['seed']}" for run in runs), "mean"
    for method in (key for key in runs[0] if key != "seed"):
        scores = [run[method] for run in runs]
        name = "`audit`" if method == "audit" else f"cleanlab's `{method}`"
        yield name, *map(percent, scores), percent(*scores)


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
def pool_memory() -> Rows:
    yield "rows in the pool", "peak MB with no model", "with the default model"
    runs = result("labels")["memory"]
    for rows in dict.fromkeys(run["rows"] for run in runs):
        yield f"{rows:,}", *(f"{run['megabytes']:,.0f}" for run in runs if run["rows"] == rows)


@table
def promises() -> Rows:
    counts = "promised", "broken_on_the_other_half", "broken_in_truth"
    yield "set", "`--max_error`", "seed", "answered", *(key.replace("_", " ") for key in counts)
    names = {"banking77": "BANKING77", "hint3_sofmattress": "HINT3"}
    for run in sorted(result("labels")["calibrate"], key=lambda r: (r["set"], r["max_error"])):
        case = names[run["set"]], run["max_error"], run["seed"]
        yield *case, percent(run["answered"]), *(run[key] for key in counts)


@table
def gate() -> Rows:
    runs, power = result("labels")["gate"], result("labels")["power"]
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
