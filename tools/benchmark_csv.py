"""Writes TREC's training part, MR and CR as plain CSV files, as a user's own data would come.

python tools/benchmark_csv.py runs/csv
"""

import csv
import sys
from pathlib import Path

from depcnn_jax.data.sources import load_examples
from depcnn_jax.files.reader import Layout
from depcnn_jax.text.tree import as_string

SETS = ("trec", "mr", "cr")


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in SETS:
        examples = load_examples(f"tfds:{name}", "train", Layout())
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            rows = ((as_string(example.text), example.label) for example in examples)
            csv.writer(file).writerows([("text", "label"), *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
