"""The tables of docs/results.md."""

import statistics
from typing import Any

from depcnn_jax.experiments.reporting.comparison import points
from depcnn_jax.tasks.evaluation.significance import summarize
from tables.cells import Rows, cell, gain, link, means_by, percent, result, score, table
from tables.replication import SPAN_SETS


def choice_runs(part: str, method: str) -> list[dict[str, Any]]:
    """Returns each seed's run of a method, on a set and its rows, such as `trec/all`."""
    return [run for key, run in result("choices").items() if key.startswith(f"{part}/{method}/")]


def choice(part: str, method: str) -> str:
    scores = [run["accuracy"] for run in choice_runs(part, method)]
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
        size = statistics.mean(run["bytes"] for run in choice_runs("banking77/all", method))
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
        name, kind = SPAN_SETS[key]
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
