"""The tables of docs/replication.md. The papers' own figures are written here."""

from typing import Any

from tables.cells import (
    Rows,
    bold_if_significant,
    cell,
    corrected_gain,
    gain,
    link,
    percent,
    result,
    score,
    table,
)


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


SPAN_SETS = {"semeval2010": ("SemEval", "f1"), "mams": ("MAMS", "accuracy")}


@table
def span_syntax() -> Rows:
    yield "set", "rows", "vectors", "parses", "over chains", "over random trees"
    gains = {(t["condition"], t["against"]): t for t in result("span-syntax")["tests"]}
    for condition in dict.fromkeys(condition for condition, _ in gains):
        key, rows, vectors = condition.split("-")
        (name, kind), study = SPAN_SETS[key], f"span-syntax-{condition}"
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
