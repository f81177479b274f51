"""Measures `predict`'s time and peak memory as a CSV file grows tenfold.

    python tools/benchmarks/measure_predict.py MODEL TEXTS.csv 100000 1000000 [--parser=chain]

The rows are the texts of TEXTS.csv in turn, each with a number that makes it a new text.
"""

import argparse
import csv
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from depcnn_jax.inputs.files.reader import Layout, read_examples


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("model")
    options.add_argument("texts")
    options.add_argument("rows", type=int, nargs="+")
    arguments, flags = options.parse_known_args()
    texts = [e.text for e in read_examples(arguments.texts, Layout(), need_labels=False)]
    for count in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "in.csv"), Path(folder, "out.csv")
            with source.open("w", encoding="utf-8", newline="") as file:
                rows = zip(range(count), itertools.cycle(texts))
                csv.writer(file).writerow(["id", "text"])
                csv.writer(file).writerows((n, f"{text} {n}") for n, text in rows)
            command = [sys.executable, "-m", "depcnn_jax.main", "predict", *flags]
            command += [f"--model={arguments.model}", f"--input={source}", f"--output={result}"]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
            seconds, gigabytes = time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9
            if status:
                sys.exit("predict failed")
            with result.open(encoding="utf-8", newline="") as file:
                written = sum(1 for _ in csv.DictReader(file))
        print(f"{written:,} rows: {seconds:.1f} s, {gigabytes:.2f} GB", flush=True)


if __name__ == "__main__":
    main()
