"""Runs the code on the docs' pages as a reader would."""

import json
import re
import subprocess
import sys
from pathlib import Path

from helpers import ROOT, blocks, python

import depcnn_jax
from depcnn_jax.config import flatten


def test_the_page_that_adds_an_encoder(tmp_path):
    encoder, loading = blocks("new-encoder.md", "python")
    [commands] = blocks("new-encoder.md", "bash")
    (tmp_path / "gated.py").write_text(encoder)
    script = f'depcnn() {{ "{sys.executable}" -m depcnn_jax.main "$@"; }}\n{commands}'
    out = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path, text=True)
    assert json.loads(out.splitlines()[-1])["prediction"] == "reason"
    metrics = json.loads((tmp_path / "runs" / "gated" / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] > 0.7

    width = "print(len(model.params['head']['output']['kernel']))"
    assert python("-c", loading + width, cwd=tmp_path).stdout.split() == ["place", "128"]

    assert "--plugin=gated.py" in out
    (tmp_path / "gated.py").write_text(encoder.replace("nn.relu", "nn.gelu"))
    again = subprocess.run(["bash", "-ec", script], cwd=tmp_path, capture_output=True, check=False)
    assert b"differs in inputs.encoder" in again.stderr


def test_the_page_that_uses_only_the_parts(tmp_path):
    [program] = blocks("own-model.md", "python")
    assert python("-c", program, cwd=tmp_path).stdout == "[1, 0, 1, 0]\n"


def test_every_config_key_and_public_name_is_documented():
    text = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("docs/*.md"))
    assert [key for key in flatten(depcnn_jax.default_config()) if f"`{key}`" not in text] == []
    assert [name for name in depcnn_jax.__all__ if not re.search(rf"[`.]{name}\b", text)] == []


def test_links_between_pages_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for link in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text(encoding="utf-8")):
            assert Path(page.parent, link).exists(), (page, link)
