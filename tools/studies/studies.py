"""Runs the comparisons behind the docs' scores, and keeps their results in results/.

    python tools/studies/studies.py [NAME ...] [--report_only]

A name may be a pattern, such as 'depth-*'. Without one, it runs the studies that results/ lacks or
has only part of. The runs themselves are in runs/studies, which studies share and resume from.
Run it from the repository's root. Those that read runs/sets first need tools/data/derived_sets.py.
"""

import argparse
import fnmatch
import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import filelock
from flax import traverse_util

from depcnn_jax.experiments.comparing.records import merged
from depcnn_jax.support.storage import read_json, read_json_lines, write_json_lines, write_text

RESULTS = Path(__file__).parents[2] / "results"
WORKDIRS = Path("runs", "studies")
SHOWN_SCORES: tuple[str, ...] = ("accuracy", "f1", "mrr", "binary_accuracy", "qtp", "qtn")
SHOWN_SCORES += ("macro_f1", "spearman", "mae")

# These stand in for the parser and the vectors that must be downloaded.
VECTORS = "--config.vectors=spacy:en_core_web_lg"
PARSER = "--config.parser=spacy:en_core_web_lg"
SPACY = f"{PARSER} {VECTORS}"
STRONG = f"--config.parser=spacy:en_core_web_trf {VECTORS}"
CHINESE = "--config.parser=stanza:runs/stanza/zh-hans"  # From train_stanza.py.


def epochs(most: int, patience: int = 0) -> str:
    """Fixes how long a study trains. With no patience, it runs every epoch and keeps the best."""
    return f"--config.train.epochs={most} --config.train.patience={patience}"


DEALT = "--config.data.assignment=dealt"  # For the users' configs, whose default is to hash.
PAPER = epochs(30)  # The depCNN paper's protocol.
SST = f"{epochs(30, patience=6)} {SPACY}"
QUORA = f"--config.data.fold=0 {epochs(6, patience=2)} {SPACY}"
TREC_RECURSIVE = f"{epochs(100, patience=5)} --config.train.average=0.99"

DEPTH = "--vary=recipe=cnn,depcnn"
MODES = f"{DEPTH} --vary=model.embedding=static,rand,non_static,multi"
SOFT_MATCH = "--vary=recipe=depcnn,soft_match"
BASELINES = (
    "--vary=recipe=depcnn,svm,svm_tags,svm_tfidf,naive_bayes,paragraph_vectors,average,"
    "rnn,gru,lstm,bilstm,tree_lstm"
)
TREES = "--vary=model.trees=parsed,chain,random"
RELATIONS = f"{TREES},shuffled_relations"

TRANSFORMERS = {
    "minilm": "hf:sentence-transformers/all-MiniLM-L6-v2",
    "mpnet": "hf:sentence-transformers/all-mpnet-base-v2",
    "roberta": "hf:FacebookAI/roberta-base",
    "multilingual": "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
FLOAT32 = "--config.train.dtype=float32"  # The default depends on the processor.
SLOW = {("banking77", "mpnet"), ("sst5", "roberta")}  # A run takes over half an hour of one core.


def files(train: str, test: str) -> str:
    return f"--config.data.train=runs/{train}.csv --config.data.test=runs/{test}.csv"


def banking77(train: str) -> str:
    return f"{files(f'banking77/{train}', 'banking77/test')} --config.data.label_column=category"


NLUPP = f"{files('nlupp_banking/train', 'nlupp_banking/test')} {DEALT}"
XSID, XSID_ENGLISH = files("xsid/train", "xsid/test"), files("sets/xsid_english", "xsid/test")
HINT3 = f"{files('hint3_sofmattress/train', 'sets/hint3_in_scope')}"
HINT3 += " --config.data.text_column=sentence"
SEMEVAL_1000 = "--config.data.train=runs/sets/semeval2010_1000.csv"
NO_DOWNLOAD = "--config.parser=chain --config.vectors=subword"

# The arguments of `depcnn compare`. Those named shipped-* change nothing in how a config trains.
STUDIES = {
    **{
        f"shipped-{name}-{recipe}": f"--config={name}:{recipe} --seeds={seeds} {SPACY}"
        for name, seeds in {"trec": 5, "sst5": 3}.items()
        for recipe in ("depcnn", "dtbcnn", "best")
    },
    "nlupp": f"--config=multilabel --vary=recipe=svm_chars,blend --seeds=3 {NLUPP}",
    **{
        f"sick-{kind}": f"--config=sick_{kind} --vary=recipe=svm_chars,pair_blend --seeds=3"
        for kind in ("entailment", "relatedness")
    },
    **{
        f"depth-{name}": f"--config={name} {DEPTH} {PAPER} {SPACY}" for name in ("cr", "mpqa", "mr")
    },
    "depth-kuake_qic": f"--config=kuake_qic {DEPTH} --seeds=5 {PAPER} {CHINESE}",
    "depth-covid_pairs": f"--config=covid_pairs {DEPTH} --seeds=3 {CHINESE}",
    "depth-trecqa": f"--config=trecqa {MODES} --seeds=5 {VECTORS}",
    "depth-trec": f"--config=trec {MODES} --seeds=10 {PAPER} {SPACY}",
    "depth-sst5": f"--config=sst5 {MODES} --seeds=5 {SST}",
    "depth-sst2": f"--config=sst2 {MODES} --seeds=5 {SST}",
    "depth-quora": f"--config=quora {DEPTH} --seeds=3 {QUORA}",
    "best-trecqa": f"--config=trecqa {SOFT_MATCH} --seeds=5 {VECTORS}",
    "best-quora": f"--config=quora {SOFT_MATCH} --config.data.fold=0 --seeds=1 {SPACY}",
    "controls-depcnn-trec": f"--config=trec {TREES} --seeds=10 {PAPER} {SPACY}",
    "controls-depcnn-sst5": f"--config=sst5 {TREES} --seeds=5 {SST}",
    "controls-dtbcnn-trec": f"--config=trec:dtbcnn {RELATIONS} --seeds=5 {epochs(15)} {SPACY}",
    "controls-dtbcnn-sst5": (
        f"--config=sst5:dtbcnn {RELATIONS} --config.model.pooling=global "
        f"--seeds=3 {epochs(5)} {SPACY}"
    ),
    "baselines-trecqa": f"--config=trecqa {BASELINES},word_count --seeds=3 {VECTORS}",
    "baselines-trec": f"--config=tools/studies/trec_30_epochs.py {BASELINES} --seeds=3 {SPACY}",
    "baselines-sst5": f"--config=sst5 {BASELINES} --seeds=3 {SST}",
    "pooling-dtbcnn": (
        f"--config=sst5:dtbcnn --vary=model.pooling=global,k_slot --seeds=3 {epochs(5)} {SPACY}"
    ),
    "pooling-ctbcnn": (
        "--config=sst5:ctbcnn --vary=model.pooling=global,three_slot "
        f"--seeds=3 {epochs(5)} {VECTORS}"
    ),
    **{
        f"system-sst5-{name}": f"--config=sst5_nodes:{name} --seeds=3 {epochs(30, 3)} {flags}"
        for name, flags in {
            **dict.fromkeys(["recursive", "mv_rnn", "rntn", "binary_tree_lstm"], VECTORS),
            "deep_recursive": f"--config.model.layers=3 --config.model.filters=128 {VECTORS}",
        }.items()
    },
    **{
        f"system-sst5-{name}": f"--config=sst5:{name} --seeds=3 {epochs(30, 2)} {VECTORS}"
        for name in ("max_tdnn", "dcnn")
    },
    **{
        f"system-trec-{name}": f"--config=trec:{name} --seeds=3 {STRONG} {flags}"
        for name, flags in {
            "svm_questions": PAPER,
            "dcnn": epochs(100, patience=8),
            "adasent": epochs(100, patience=5),
            "recursive": TREC_RECURSIVE,
            "ctbcnn": f"{TREC_RECURSIVE} --config.train.pretrain_epochs=6 --config.model.hidden=0 "
            "--config.model.embedding_dropout=0.2 --config.model.filters=150",
        }.items()
    },
    **{
        f"syntax-{name}": "--config=tools/studies/syntax.py --seeds=5 --vary=recipe="
        + ",".join(f"{name}-{kind}" for kind in ["chain", "random", "weak", "strong", *more])
        for name, more in {"roles": ["true"], "sick": [], "contrast": [], "few": []}.items()
    },
    **{  # The README's, with the recipe's own model and precision.
        f"transformer-{name}": f"--config={config}:transformer --seeds=3 {flags}"
        for name, (config, flags) in {
            "banking77_few-minilm": ("classify", banking77("train_10")),
            "banking77-minilm": ("classify", banking77("train")),
            "trec-minilm": ("trec", ""),
            "sst5-minilm": ("sst5", ""),
            "trecqa-cross": ("trecqa", ""),
        }.items()
    },
    **{
        f"transformer-{name}-{model}": (
            f"--config={config}:transformer --config.vectors={TRANSFORMERS[model]} "
            f"--seeds={1 if (name, model) in SLOW else 3} {flags} {FLOAT32}"
        )
        for name, (config, flags, *models) in {
            "banking77_few": ("classify", banking77("train_10"), "mpnet"),
            "banking77": ("classify", banking77("train"), "mpnet"),
            "trec": ("trec", "", "roberta"),
            "sst5": ("sst5", "", "roberta"),
            "xsid": ("classify", XSID, "multilingual"),
            "xsid_english": ("classify", XSID_ENGLISH, "multilingual"),
            "hint3": ("classify", HINT3, "minilm"),
            "nlupp": ("multilabel", NLUPP, "minilm"),
            "sick_entailment": ("sick_entailment", "", "minilm"),
            "sick_relatedness": ("sick_relatedness", "", "minilm"),
            "semeval2010": ("semeval2010", "", "minilm"),
            "mams": ("mams", "", "minilm"),
        }.items()
        for model in models
    },
    **{
        f"default-{name}": f"--config=classify --vary=recipe=svm_chars,blend --seeds=3 {flags}"
        for name, flags in {"xsid": XSID, "xsid_english": XSID_ENGLISH, "hint3": HINT3}.items()
    },
    **{
        f"tuned-syntax-{name}": "--config=tools/studies/tuned_syntax.py --seeds=3 --vary=recipe="
        + ",".join(f"{name}-{model}" for model in ["pooled", "depcnn", "chain", "parsed", *more])
        + f" {FLOAT32}"
        for name, more in {"trec": [], "sick": [], "roles": ["true"]}.items()
    },
    **{
        f"span-syntax-{recipe}": f"--config=tools/studies/span_syntax.py:{recipe} {TREES} --seeds=3"
        + f" {FLOAT32}" * recipe.endswith("minilm")
        for recipe in (
            f"{name}-{rows}-{vectors}"
            for name in ("semeval2010", "mams")
            for rows in ("1000", "all")
            for vectors in ("static", "minilm")
        )
    },
    **{
        f"spans-{name}": f"--config={config} --seeds=3 {flags}"
        for name, (config, flags) in {
            "semeval2010": ("semeval2010", SPACY),
            "semeval2010_1000": ("semeval2010", f"{SEMEVAL_1000} {SPACY}"),
            "semeval2010_no_parser": ("semeval2010", NO_DOWNLOAD),
            "mams": ("mams", SPACY),
        }.items()
    },
    "component-quora": (  # Early stopping ends every run, so the configs' own caps do no harm.
        "--vary=config=duplicates:depcnn,duplicates:soft_match,quora,quora:svm_tfidf "
        "--config.data.train=tfds:quora --config.data.folds=10 --config.data.fold=0 "
        "--config.data.split=component --config.job.keep_weights=true "
        "--config.model.plain_spelling=false --config.model.lowercase=false "
        "--config.model.similarity_weight=0.0 --config.data.check_labels=false "
        f"--seeds=1 {DEALT} {SPACY}"
    ),
}


def arguments_of(name: str) -> list[str]:
    return ["compare", *shlex.split(STUDIES[name])]


def run_study(name: str, flags: list[str]) -> int:
    workdir, shared = WORKDIRS / name, WORKDIRS / "runs.jsonl"
    workdir.mkdir(parents=True, exist_ok=True)
    copy_runs(shared, workdir / "runs.jsonl")
    (workdir / "results.json").unlink(missing_ok=True)
    command = [sys.executable, "-m", "depcnn_jax.main", *arguments_of(name), *flags]
    command.append(f"--workdir={workdir}")
    status = subprocess.run(command, check=False).returncode
    if (workdir / "results.json").exists():
        results = read_json(workdir / "results.json")
        if any(cell["runs"] for cell in results["cells"]):
            publish(name, results, merged(read_json_lines(workdir / "runs.jsonl")))
        copy_runs(workdir / "runs.jsonl", shared)
    return status


def publish(name: str, results: dict[str, Any], records: dict[str, Any]) -> None:
    """Keeps what the tables are made from, and the settings that each cell's runs recorded."""
    runs = [run for cell in results["cells"] for run in cell["runs"]]
    if not all("config" in records[run["run"]] for run in runs):
        sys.exit(f"{WORKDIRS} has runs that recorded no settings; move it aside to repeat them")
    origins = [origin for run in runs for origin in run["provenance"]]
    head = {
        "command": shlex.join(["depcnn", *arguments_of(name)]),
        **_only(results, "score", "part"),
        "provenance": [origin for n, origin in enumerate(origins) if origin not in origins[:n]],
    }
    cells = [_published(cell, results["score"]) for cell in results["cells"]]
    settings = [
        deciding_settings(records[cell["runs"][0]["run"]]["config"]) if cell["runs"] else {}
        for cell in results["cells"]
    ]
    write_result(name, head, cells, settings)


def deciding_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys that decide a cell's scores, flat and as JSON has them."""
    values = traverse_util.flatten_dict(json.loads(json.dumps(settings)), sep=".")
    unused = ["job.", "review.", "seed"]
    if not values["vectors"].startswith("hf:"):
        unused.append("transformer.")
    return {
        key: value
        for key, value in values.items()
        if key != "data.fold" and not key.startswith(tuple(unused))
    }


def write_result(name: str, head: dict, cells: list[dict], settings: list[dict]) -> None:
    """Writes a line for each cell. The settings that all cells share stand once, in the head."""
    shared = dict(item for item in settings[0].items() if all(item in s.items() for s in settings))
    lines = ",\n".join(
        json.dumps(cell | {"settings": {k: v for k, v in values.items() if k not in shared}})
        for cell, values in zip(cells, settings, strict=True)
    )
    opening = json.dumps(head | {"settings": shared}).removesuffix("}")
    write_text(RESULTS / f"{name}.json", f'{opening}, "cells": [\n{lines}\n]}}\n')


def _published(cell: dict[str, Any], score: str) -> dict[str, Any]:
    kept = _only(cell, "values", "planned", "failures")
    runs = [_only(run, "seed", "fold", "epoch") for run in cell["runs"]]
    for part in _only(cell, "dev", "test"):
        names = [score, *SHOWN_SCORES] if part == "test" else [score, "accuracy"]
        scores = _only(cell[part], *names)
        kept[part] = {name: _only(summary, "mean", "spread") for name, summary in scores.items()}
        for short, run in zip(runs, cell["runs"], strict=True):
            short[part] = _only(run[part], *scores)
    if difference := cell.get("difference"):
        names = ["against", "pairs", "mean", "interval", "p_holm", "verdict"]
        kept["difference"] = _only(difference, *names)
    return json.loads(json.dumps(kept | {"runs": runs}), parse_float=lambda x: round(float(x), 7))


def _only(values: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: values[key] for key in keys if key in values}


def is_whole(name: str) -> bool:
    path = RESULTS / f"{name}.json"
    return path.exists() and all(len(c["runs"]) == c["planned"] for c in read_json(path)["cells"])


def copy_runs(source: Path, target: Path) -> None:
    """Lets studies share their runs. Several may be going at once."""
    with filelock.FileLock(WORKDIRS / ".lock"):
        files = (read_json_lines(path) for path in (source, target) if path.exists())
        lines = merged(line for file in files for line in file)
        write_json_lines(target, (lines[name] for name in sorted(lines)))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("names", nargs="*")
    options.add_argument("--report_only", action="store_true")
    arguments = options.parse_args()
    names = [] if arguments.names else [name for name in STUDIES if not is_whole(name)]
    for pattern in arguments.names:
        names += fnmatch.filter(STUDIES, pattern) or options.error(f"no study matches {pattern}")
    flags = ["--report_only"] * arguments.report_only
    sys.exit(max((run_study(name, flags) for name in names), default=0))


if __name__ == "__main__":
    main()
