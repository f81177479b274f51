"""The tiny inputs that both kinds of archive are made from, and the making of an archive."""

import contextlib
import csv
import itertools
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

FORMS = {"where is the {}": "place", "who has the {}": "person", "why is that {} here": "reason"}
THINGS = ["cat", "key", "map", "hat", "cup", "pen", "box", "car"]
LABELLED = [(form.format(thing), label) for form, label in FORMS.items() for thing in THINGS]
# Each has a word that no other text has, which a saved model must not give away.
RARE = [(f"{text} {text[-3:]}{number}x", label) for number, (text, label) in enumerate(LABELLED)]
RELATIONS = {"the <e1>{}</e1> is in the <e2>{}</e2>": "in", "a <e2>{}</e2> has <e1>{}</e1>": "of"}
MARKED = [
    (form.format(*things), label)
    for form, label in RELATIONS.items()
    for things in itertools.combinations(THINGS[:6], 2)
]
ROOT = Path(__file__).parents[2]


def write_inputs() -> None:
    """Writes a file for each task, and word vectors."""
    pairs = [(a, b, int(x == y)) for a, x in LABELLED for b, y in LABELLED[1::4] if a != b]
    tables: dict[str, list[tuple]] = {
        "texts.csv": [("text", "label"), *LABELLED],
        "dev.csv": [("text", "label"), *((f"{text} owl", label) for text, label in LABELLED)],
        "more.csv": [("text", "label"), *((f"{text} now", label) for text, label in LABELLED[:16])],
        "sample.csv": [
            ("text", "label"),
            *((f"{text} {thing}", label) for text, label in LABELLED for thing in THINGS[:3]),
            *((f"{thing} {thing} of an owl", "other") for thing in THINGS),
        ],
        "pairs.csv": [("text1", "text2", "label"), *pairs],
        "sets.csv": [("text", "label"), *((t, f"{x};{t[-1]}" * ("a" in t)) for t, x in LABELLED)],
        "numbers.csv": [("text", "label"), *((text, len(text) / 2) for text, _ in LABELLED)],
        "prices.csv": [("text", "label"), *((t, round(1.5**n)) for n, (t, _) in enumerate(RARE))],
        "pool.csv": [("text",), *((f"{t} {thing}",) for t, _ in LABELLED for thing in THINGS[6:])],
        "relations.csv": [("text", "label"), *MARKED],
        "aspects.csv": [("text", "span", "label"), *((t, t.split()[0], x) for t, x in RARE)],
    }
    for name, rows in tables.items():
        with Path(name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    trees = {
        "texts.trees": [f"({label} {text})" for text, label in LABELLED],
        "nodes.trees": [f"({label} ({label} {text}) ?)" for text, label in LABELLED],
        "sst.trees": [f"({n % 5} ({n % 4} {text}) (2 ?))" for n, (text, _) in enumerate(LABELLED)],
    }
    for name, lines in trees.items():
        Path(name).write_text("\n".join([*lines, ""]))

    words, rng = sorted({*" ".join(FORMS).split(), *THINGS, "owl"}), np.random.default_rng(0)
    vectors = (" ".join([word, *map(str, rng.normal(size=4).round(2))]) + "\n" for word in words)
    Path("vectors.txt").write_text("".join(vectors))


def write_transformer(folder: str, texts: list[str], **options: Any) -> None:
    """Saves a BERT with random weights, and a tokenizer that is trained on the texts."""
    import torch
    import transformers

    tokenizer = transformers.BertTokenizer().train_new_from_iterator(texts, 60)
    tokenizer.save_pretrained(folder)
    sizes = {"hidden_size": 4, "intermediate_size": 4, "max_position_embeddings": 32}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**sizes, **options)).save_pretrained(folder)


@contextlib.contextmanager
def new_archive(archive: Path) -> Iterator[None]:
    """Enters a folder that has the inputs, and zips it to a path where there is no file yet."""
    archive = archive.absolute()
    if archive.exists():
        sys.exit(f"{archive} exists; name a new one")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_inputs()
        yield
        for path in [*Path().glob("**/tensorboard")]:  # These and the next name the host.
            shutil.rmtree(path)
        for path in [*Path().glob("**/.owner")]:
            path.unlink()
        for path in filter(Path.is_file, Path().rglob("*")):
            for place in (ROOT, sys.prefix, Path.home()):
                if f"{place}/".encode() in path.read_bytes():
                    sys.exit(f"{path} names {place}, so no archive was written")
        shutil.make_archive(str(archive.with_suffix("")), "zip")
