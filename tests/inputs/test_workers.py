"""Parsing in several processes."""

import os
import subprocess
import sys

import psutil
import pytest
from helpers import questions

from depcnn_jax import UserError, parse
from depcnn_jax.inputs.parsers import workers
from depcnn_jax.inputs.parsers.spacy_parser import SpacyParser


def test_workers_give_the_trees_that_one_process_gives(spacy_model, tmp_path, monkeypatch):
    texts = [" ".join(question.text.words) for question in questions()[:80]]
    here, original = [], SpacyParser._parse_batch

    def spy(self, sentences):
        here.extend(sentences)
        return original(self, sentences)

    def parse_on(cores):
        here.clear()
        monkeypatch.setattr(workers.joblib, "cpu_count", lambda: cores)
        monkeypatch.setenv("DEPCNN_CACHE_DIR", str(tmp_path / str(cores)))
        return parse(texts, spacy_model), len(here)

    monkeypatch.setattr(SpacyParser, "_parse_batch", spy)
    monkeypatch.setattr("depcnn_jax.inputs.text.chunks.CHUNK_CHARACTERS", 400)
    monkeypatch.setattr(workers, "_BYTES_PER_WORKER", 1)
    (alone, parsed_alone), (shared, parsed_here) = parse_on(1), parse_on(2)
    assert shared == alone and parsed_alone == 80 and parsed_here < 10


def test_a_killed_worker_is_an_error_that_names_the_remedy():
    with pytest.raises(UserError, match="LOKY_MAX_CPU_COUNT"):
        list(workers.in_workers(os._exit, [1, 1], 2))


def test_workers_end_with_a_killed_parent():
    script = """
import time
from depcnn_jax.inputs.parsers.workers import in_workers
for _ in in_workers(time.sleep, [0, 600, 600], 2):
    print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        assert len(psutil.Process(parent.pid).children()) >= 2
        parent.kill()
        assert parent.communicate(timeout=60)[0] == b""  # The pipe closes with its last holder.
