"""Runs small commands, and archives the folders that they leave with the results that they gave.

    python tools/stored/write_runs.py tests/stored/runs/NAME.zip [CASE ...]

tests/test_stored_runs.py types the same commands into every later version. Add an archive at
each release, and never replace one. Naming cases leaves out the others. The fourth release's has:

    blend classify_auto tuned prices spans tuned_spans taught sets estimators calibrated
"""

import argparse
import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from flax import traverse_util
from miniatures import FORMS, LABELLED, MARKED, ROOT, THINGS, new_archive, write_transformer

import depcnn_jax as dj
from depcnn_jax.experiments.config.recipes import RECIPES
from depcnn_jax.experiments.jobs.defaults import VERSION
from depcnn_jax.inputs.embedders.subword import SubwordEmbedder
from depcnn_jax.main import main as depcnn

TEXTS = ["where is the cat", "why is that map here", "Who hid the owl", "WHRE is the \uff43at"]
PAIRS = [[TEXTS[0], text] for text in TEXTS]
SPANS = ["the <e1>cat</e1> is in the <e2>box</e2>", "An <e2>old owl</e2> hid the <e1>key</e1>"]
# What a model reads, by its training file, where that is not `TEXTS`.
READS: dict[str, list] = {"pairs.csv": PAIRS, "relations.csv": SPANS}
READS["prices.csv"] = [*TEXTS, "where is the cat cat0x"]

# With one batch an epoch and no dropout, no random stream decides how training goes on.
STEADY = "model.filters=2 model.dropout=0.0 model.embedding_dropout=0.0 model.word_dropout=0.0 "
STEADY += "train.batch_size=1000 review.errors=0 review.baseline=False"
SHORT = f"{STEADY} train.epochs=3"
ON_FILE = "parser=chain vectors=vectors.txt"
ON_TEXTS = "data.train=texts.csv data.dev=dev.csv"
ON_PAIRS = "data.train=pairs.csv data.dev=pairs.csv model.hidden=2"
RANKED = f"{ON_PAIRS} data.query_column=text1 data.candidate_column=text2"
TREC = f"{STEADY} {ON_FILE} data.train=texts.csv data.test=texts.csv job.checkpoint_epochs=99"
ON_TRANSFORMER = f"{SHORT} vectors=hf:e5-tiny transformer.dropout=0.0 train.patience=0"
TUNED = f"{ON_TRANSFORMER} train.dtype=float32"  # So that it resumes alike on any processor.
SST = f"{STEADY} {ON_FILE} model.hidden=2 data.train=sst.trees data.dev=sst.trees data.test="

# Each run's config and keys. Those that end in `auto` are given no workdir.
RUNS = {
    "blend": ("classify", f"{SHORT} {ON_TEXTS}"),
    "multilabel": ("multilabel", f"{SHORT} data.train=sets.csv"),
    "regress": ("regress", f"{SHORT} data.train=numbers.csv"),
    "pair_classify": ("pair_classify", f"{SHORT} data.train=pairs.csv"),
    "pair_regress": ("pair_regress", f"{SHORT} data.train=pairs.csv"),
    "duplicates": ("duplicates", f"{SHORT} {ON_PAIRS}"),
    "rank": ("rank:best", f"{SHORT} {RANKED} {ON_FILE}"),
    "classify_nodes": ("classify_nodes", f"{SHORT} data.train=sst.trees vectors=vectors.txt"),
    "init_from": ("classify", f"{SHORT} data.train=texts.csv init_from=runs/blend"),
    "folds": ("classify:cnn", f"{SHORT} {ON_FILE} data.train=texts.csv data.folds=2"),
    "ensemble": ("classify:cnn", f"{SHORT} {ON_FILE} data.train=texts.csv ensemble=2"),
    "transformer": ("classify:cnn", f"{SHORT} {ON_TEXTS} parser=chain vectors=hf:e5-tiny"),
    "tuned": ("classify:transformer", f"{TUNED} {ON_TEXTS}"),
    "refit": (
        "classify:transformer",
        f"{TUNED} data.train=sample.csv transformer.learning_rate=0.02",
    ),
    "continued": ("classify:transformer", f"{TUNED} data.train=more.csv init_from=runs/refit"),
    "prices": ("regress", f"{SHORT} data.train=prices.csv"),
    "spans": ("classify_spans", f"{SHORT} data.train=relations.csv"),
    "tuned_spans": ("classify_spans:transformer", f"{ON_TRANSFORMER} data.train=relations.csv"),
    "taught": ("classify", f"{SHORT} {ON_TEXTS} data.unlabelled=pool.csv teacher=hf:e5-tiny"),
    "stanza": (
        "classify:depcnn",
        f"{SHORT} {ON_TEXTS} parser=stanza:stanza/en vectors=vectors.txt",
    ),
    "classify_auto": ("classify", f"{SHORT} {ON_FILE} data.train=texts.csv"),
    "duplicates_auto": ("duplicates:best", f"{SHORT} {ON_PAIRS} {ON_FILE}"),
    "trec_auto": ("trec", TREC),
    "sst5_auto": ("sst5:dtbcnn", SST),
}
# These are also stored as SIGTERM leaves them in the second epoch after the log has said so much.
STOPPED = dict.fromkeys(("blend", "folds", "ensemble", "transformer", "tuned", "stanza"), "")
STOPPED |= {"sst5_auto": "", "continued": "", "refit": "Refitting", "taught": "Stage 4"}
COMPARISONS = {
    "trec": ("trec", "recipe=cnn,depcnn", TREC),
    "pooling": ("sst5:dtbcnn", "model.pooling=global,k_slot", SST),
    "recipes": ("duplicates", "recipe=depcnn,best", f"{SHORT} {ON_PAIRS} {ON_FILE}"),
    "stanza": (RUNS["stanza"][0], "model.hidden=0,2", RUNS["stanza"][1]),
    "classes": ("classify", "recipe=svm_chars,blend,dtbcnn", f"{SHORT} data.train=sample.csv"),
    "sets": ("multilabel", "recipe=svm_chars,blend", f"{SHORT} data.train=sets.csv"),
    "numbers": ("regress", "recipe=svm_chars,blend", f"{SHORT} data.train=numbers.csv"),
}
CONFIGS = sorted(path.stem for path in Path(dj.__file__).parent.parent.glob("configs/*.py"))


def write_stanza(folder: Path) -> None:
    """Trains the tests' tiny pipeline, and keeps what dependency parsing reads."""
    folder.mkdir()
    tools = str(ROOT / "tools" / "data")
    command = [sys.executable, str(ROOT / "tests" / "tiny_stanza.py"), str(folder.absolute())]
    subprocess.run(command, check=True, cwd=folder, env=os.environ | {"PYTHONPATH": tools})
    for path in {*folder.iterdir()} - {folder / "en", folder / "resources.json"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for name in ("constituency", "pretrain"):
        shutil.rmtree(folder / "en" / name)


def flags(config: str, keys: str) -> list[str]:
    return [f"--config={config}", *(f"--config.{key}" for key in keys.split())]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


@contextlib.contextmanager
def stopped_in_epoch_2(after: str) -> Iterator[None]:
    handle, messages = logging.StreamHandler.handle, []

    def handle_and_stop(handler: Any, record: logging.LogRecord) -> Any:
        messages.append(record.getMessage())
        if messages[-1].startswith("Epoch 2:") and any(m.startswith(after) for m in messages):
            signal.raise_signal(signal.SIGTERM)
        return handle(handler, record)

    with (
        mock.patch("logging.StreamHandler.handle", handle_and_stop),
        contextlib.suppress(SystemExit),
    ):
        yield


def run(name: str, config: str, keys: str) -> dict[str, Any]:
    command = flags(config, keys) + ([] if name.endswith("auto") else [f"--workdir=runs/{name}"])
    before = {*Path("runs").glob("*")}
    if depcnn(command):
        sys.exit(f"the run {name} failed")
    [workdir] = {*Path("runs").glob("*")} - before
    model = dj.load(workdir)
    texts = next((texts for file, texts in READS.items() if file in keys), TEXTS)
    texts = ["(x (x where is) (x the owl))"] if config == "classify_nodes" else texts
    if name in STOPPED:
        with stopped_in_epoch_2(STOPPED[name]):
            depcnn([*flags(config, keys), f"--workdir=stopped/{name}"])
    return {
        "command": command,
        "workdir": workdir.as_posix(),
        "metrics": read_json(workdir / "metrics.json"),
        "texts": texts,
        "predictions": model.predict(texts),
    }


def comparison(name: str, config: str, vary: str, keys: str) -> dict[str, Any]:
    workdir = Path("comparisons", name)
    command = ["compare", *flags(config, keys), f"--vary={vary}", f"--workdir={workdir}"]
    if depcnn([*command, "--seeds=1"]):
        sys.exit(f"the comparison {name} failed")
    runs = [cell["runs"] for cell in read_json(workdir / "results.json")["cells"]]
    for path in {*workdir.iterdir()} - {workdir / "runs.jsonl"}:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    return {"command": [*command, "--seeds=1"], "runs": runs}


def calibrated() -> dict[str, Any]:
    """Stores a copy of a blend that abstains."""
    with tempfile.TemporaryDirectory() as workdir:
        depcnn([*flags(*RUNS["blend"]), f"--workdir={workdir}"])
        dj.calibrate(workdir, "sample.csv", 0.1, "calibrated", out_of_scope="other")
    texts = [*TEXTS, "owl of an owl"]
    return {"calibrated": {"texts": texts, "predictions": dj.load("calibrated").predict(texts)}}


def tiny_subword_table(folder: Path) -> dict[str, Path]:
    """A pickle holds its whole table, and the real one has 18 MB."""
    from safetensors.numpy import save_file
    from tokenizers import SentencePieceBPETokenizer

    tokenizer = SentencePieceBPETokenizer()
    tokenizer.train_from_iterator([*FORMS, *THINGS], vocab_size=60, show_progress=False)
    files = {name: folder / name for name in ("table.safetensors", "tokenizer.json")}
    tokenizer.save(str(files["tokenizer.json"]))
    table = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float16)
    save_file({"embedding.weight": table}, files["table.safetensors"])
    return files


def estimators() -> dict[str, Any]:
    texts = [text for text, _ in LABELLED]
    numbers = [len(text.split()[0]) for text in texts]
    fits: dict[str, tuple] = {
        "classifier": (dj.TextClassifier, texts, numbers, TEXTS),
        "tagger": (dj.TextClassifier, texts, [{*text.split()[:2]} for text in texts], TEXTS),
        "regressor": (dj.TextRegressor, texts, [len(text) / 2 for text in texts], TEXTS),
        "span_classifier": (dj.TextClassifier, *zip(*MARKED, strict=True), SPANS),
    }
    expected = {}
    with tempfile.TemporaryDirectory() as folder:
        table = SubwordEmbedder(tiny_subword_table(Path(folder)))
        with mock.patch.object(SubwordEmbedder, "installed", lambda: table):
            for name, (estimator, rows, labels, asked) in fits.items():
                fitted = estimator().fit(rows, labels)
                Path(f"{name}.pickle").write_bytes(pickle.dumps(fitted))
                method = "predict" if name == "regressor" else "predict_proba"
                outputs = getattr(fitted, method)(asked).tolist()
                expected[name] = {"texts": asked, "method": method, "outputs": outputs}
    return expected


def shipped_defaults() -> dict[str, Any]:
    """Returns every key of every shipped config, with each recipe and with none."""
    names = [config + recipe for config in CONFIGS for recipe in ("", *(f":{r}" for r in RECIPES))]
    return {n: traverse_util.flatten_dict(dj.load_config(n).to_dict(), sep=".") for n in names}


def without_installed_files() -> dict[str, str]:
    """Deletes each copy of the subword table, and returns where in WordLlama to find it again."""
    package = Path(importlib.util.find_spec("wordllama").origin).parent  # type: ignore[union-attr, arg-type]

    def checksum(path: Path) -> bytes:
        return hashlib.sha256(path.read_bytes()).digest()

    installed = {checksum(path): path for path in package.glob("*/l2_supercat*")}
    deleted = {}
    for copy in Path().glob("**/subword/*"):
        deleted[copy.as_posix()] = installed[checksum(copy)].relative_to(package).as_posix()
        copy.unlink()
    return deleted


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("archive", type=Path)
    options.add_argument("cases", nargs="*")
    arguments = options.parse_args()
    if unknown := {*arguments.cases} - {*RUNS, *COMPARISONS, "estimators", "calibrated"}:
        options.error(f"there is no case {min(unknown)}")

    def is_wanted(name: str) -> bool:
        return name in arguments.cases or not arguments.cases

    with new_archive(arguments.archive):
        write_transformer("e5-tiny", [*TEXTS, "query:"], initializer_range=0.5)
        if is_wanted("stanza"):
            write_stanza(Path("stanza"))
        runs = {name: run(name, *case) for name, case in RUNS.items() if is_wanted(name)}
        comparisons = {n: comparison(n, *case) for n, case in COMPARISONS.items() if is_wanted(n)}
        expected = {
            "runs": runs,
            "comparisons": comparisons,
            "estimators": estimators() if is_wanted("estimators") else {},
            "copies": calibrated() if is_wanted("calibrated") else {},
            "defaults": shipped_defaults(),
            "version": VERSION,
            "stanza": importlib.metadata.version("stanza"),
            "from_wordllama": without_installed_files(),
        }
        # The quickstart's data has the checkout's path.
        Path("expected.json").write_text(json.dumps(expected).replace(f"{ROOT}/", ""), "utf-8")
        for path in [*Path().glob("runs/**/checkpoints")]:
            shutil.rmtree(path)


if __name__ == "__main__":
    main()
