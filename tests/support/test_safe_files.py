"""What we write keeps its mode, leaves no texts behind, and says whose material it holds."""

import functools
import importlib.metadata
import json
import os
import pickle
import shutil
import stat
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from helpers import small_config
from loopback_hub import loopback_hub

import depcnn_jax as dj
from depcnn_jax import migrations
from depcnn_jax.inference import folder as model_folder
from depcnn_jax.inputs.embedders import torch_transformer
from depcnn_jax.inputs.embedders.catalog import load_embedder, open_embedder
from depcnn_jax.inputs.files.outputs import open_output, write_records
from depcnn_jax.inputs.parsers.stanza_downloads import single_copies
from depcnn_jax.inputs.parsers.stanza_parser import StanzaParser
from depcnn_jax.settings import TransformerSettings
from depcnn_jax.support import notices, scratch, storage
from depcnn_jax.transformer.hub import identify

COMMIT = "c" * 40
WRITER = """
import sys, pathlib
from depcnn_jax.support.storage import atomic
with atomic(pathlib.Path(sys.argv[1])) as path:
    path.write_text("a private text")
    print(flush=True)
    input()
"""


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("wanted", [0o600, 0o640, 0o664, 0o400])
def test_an_output_keeps_its_mode_and_its_scratch_is_private(tmp_path, wanted):
    (path := tmp_path / "out.jsonl").write_text("old")
    path.chmod(wanted)
    with open_output(str(path)) as file:
        file.write("new")
        [private] = set(tmp_path.iterdir()) - {path}
        assert mode(private) == 0o700 and Path(file.name).parent == private
    assert (path.read_text(), mode(path), names(tmp_path)) == ("new", wanted, [path.name])


def test_a_new_output_follows_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    write_records(str(tmp_path / "out"), [])
    assert mode(tmp_path / "out") == mode(tmp_path / "plain")


def test_a_folder_keeps_its_modes_and_a_linked_source_keeps_its_own(tmp_path):
    (source := tmp_path / "source").write_text("new")
    (folder := tmp_path / "model").mkdir(0o710)
    (folder / "table").touch(0o600)
    before = mode(source)
    with storage.atomic(folder) as new:
        new.mkdir()
        storage.link_or_copy(source, new / "table")
        storage.remove(folder)
    assert (mode(folder), mode(folder / "table"), mode(source)) == (0o710, 0o600, before)
    assert names(folder) == ["table"] and (folder / "table").read_text() == "new"


def test_a_result_that_is_withdrawn_comes_back_with_its_mode(tmp_path):
    (path := tmp_path / "predictions.jsonl").touch(0o600)
    for _ in range(2):  # The first attempt is killed.
        storage.withdraw(path)
    assert not path.exists()
    storage.write_text(path, "new")
    assert (mode(path), names(tmp_path)) == (0o600, [path.name])


def test_the_next_write_removes_a_killed_writers_scratch_and_no_live_one(tmp_path, monkeypatch):
    def texts():
        return [path.read_text() for path in tmp_path.glob(".depcnn-*/content")]

    command = [sys.executable, "-c", WRITER, tmp_path / "first"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        storage.write_text(tmp_path / "second", "")
        scratch.remove_scratch(tmp_path)
        assert texts() == ["a private text"]
        writer.kill()
    with monkeypatch.context() as elsewhere:  # There, a free lock would not prove it dead.
        elsewhere.setattr(scratch, "_lock_reach", lambda folder: "another-host")
        storage.write_text(tmp_path / "second", "")
        assert texts() == ["a private text"]
    storage.write_text(tmp_path / "second", "")
    assert names(tmp_path) == ["second"]


def test_only_our_own_scratch_is_removed_for_its_age(tmp_path):
    others = [".depcnn-notes.tmp", f".depcnn-{'a' * 32}.tmp.bak", ".hidden.tmp"]
    for name in [*others, f".depcnn-{'a' * 32}.tmp"]:
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (0, time.time() - 2 * storage.DAY))
    (fresh := tmp_path / f".depcnn-{'b' * 32}.tmp").touch()
    with storage.atomic(tmp_path / "outer") as outer:
        outer.write_text("live")
        storage.write_text(tmp_path / "inner", "")
    assert names(tmp_path) == sorted([*others, fresh.name, "inner", "outer"])


@pytest.mark.parametrize(
    "kind, options, is_shared",
    [
        ("ext4", "rw", True),
        ("nfs4", "rw,local_lock=none", True),
        ("nfs", "rw,nolock,local_lock=all", False),
        ("lustre", "rw,localflock", False),
        ("fuse.gcsfuse", "rw", False),
    ],
)
def test_another_hosts_lock_counts_only_where_it_shows(
    tmp_path, monkeypatch, kind, options, is_shared
):
    root = SimpleNamespace(mountpoint="/", fstype="ext4", opts="rw")
    mount = SimpleNamespace(mountpoint=str(tmp_path), fstype=kind, opts=options)
    monkeypatch.setattr("psutil.disk_partitions", lambda all: [root, mount])
    monkeypatch.setattr(scratch, "_BOOT_ID", tmp_path / "boot_id")
    reaches = set()
    for host in "ab":
        (tmp_path / "boot_id").write_text(host)
        reaches.add(scratch._lock_reach.__wrapped__(tmp_path))
    assert (len(reaches) == 1) == is_shared


def passed_on(embedder, folder):
    """Saves vectors as a model does, and returns the notice after pickling and saving again."""
    for name in ("first", "second"):
        (folder / name).mkdir(parents=True)
        embedder.save(folder / name)
        notices.write_notice(folder / name, embedder.notice, [])
        loaded = load_embedder(folder / name, embedder.stored_as, embedder.dim)
        embedder = pickle.loads(pickle.dumps(loaded))
    first, second = ((folder / name / "NOTICE.txt").read_text() for name in ("first", "second"))
    assert first == second
    return second


def test_the_subword_table_comes_with_both_licences(tmp_path):
    notice = passed_on(open_embedder("subword"), tmp_path)
    assert (
        importlib.metadata.distribution("wordllama").read_text("licenses/LICENSE").strip() in notice
    )
    assert (
        "\nLlama 2 is licensed under the LLAMA 2 Community License, Copyright (c) Meta Platforms, "
        "Inc. All Rights Reserved.\n"
    ) in notice
    (tmp_path / "second" / "NOTICE.txt").unlink()  # As in an older model.
    assert passed_on(load_embedder(tmp_path / "second", "subword", 0), tmp_path / "old") == notice


def test_a_vector_file_is_named_without_its_path(tmp_path, cache):
    (tmp_path / "ours.vec").write_text("cat 1 2\ndog 3 4\n")
    notice = passed_on(open_embedder(str(tmp_path / "ours.vec")), tmp_path)
    assert "the file ours.vec" in notice and tmp_path.name not in notice
    (tmp_path / "second" / "NOTICE.txt").unlink()
    assert "not recorded" in load_embedder(tmp_path / "second", "vectors.sqlite", 2).notice


def test_spacys_notice_outlives_its_folder(tmp_path, cache):
    meta = {"lang": "xx", "name": "tiny", "version": "1.2", "license": "CC BY-SA 4.0"}
    storage.write_json(
        tmp_path / "meta.json", meta | {"sources": [{"name": "Wiki", "license": "CC0"}]}
    )
    (tmp_path / "LICENSE").write_text("Share alike.")
    describe = functools.partial(notices.spacy_notice, tmp_path)
    notice = notices.cached_notice("spacy:tiny", "hash", describe)
    for fact in ("xx_tiny 1.2", "Licence: CC BY-SA 4.0", "Wiki (licence: CC0)", "Share alike."):
        assert fact in notice
    (tmp_path / "meta.json").unlink()
    assert notices.cached_notice("spacy:tiny", "hash", describe) == notice


def test_a_transformers_notice_has_what_its_card_states(tmp_path, cache, monkeypatch):
    (card := tmp_path / "tiny").mkdir()
    assert notices.transformer_notice(str(card), "").endswith(
        "tiny, in float32.\nLicence: none is stated"
    )
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(card))
    assert "Licence: unknown" in notices.transformer_notice("org/tiny", COMMIT)

    def convert(name, revision, folder):
        folder.mkdir()
        storage.write_json(folder / "sizes.json", {"dim": 2, "window": 8, "prompt": ""})
        storage.write_json(folder / "config.json", {"model_type": "bert"})

    (card / "README.md").write_text("---\nlicense: other\nlicense_name: mine-1.0\n---\nA model.")
    (card / "LICENSE.txt").write_text("Research only.")
    monkeypatch.setattr(torch_transformer, "_convert", convert)
    monkeypatch.setattr(
        huggingface_hub, "try_to_load_from_cache", lambda *_: f"{COMMIT}/config.json"
    )
    open_embedder("hf:org/tiny", transformer=TransformerSettings(reads="words"))
    shutil.rmtree(card)
    notice = passed_on(
        open_embedder("hf:org/tiny", transformer=TransformerSettings(reads="bare_words")), tmp_path
    )
    for fact in (f"org/tiny, revision {COMMIT}", "Licence: other, mine-1.0", "Research only."):
        assert fact in notice
    (tmp_path / "second" / "NOTICE.txt").unlink()
    assert "type bert" in load_embedder(tmp_path / "second", "transformer", 2).notice


def test_a_model_keeps_wordnets_licence_under_its_checksums(tmp_path, monkeypatch):
    (wordnet := tmp_path / "dict").mkdir()
    (wordnet / "data.noun").write_text(
        "  1 WordNet 9 Copyright\n  2 Keep this.  \n01 n cat 0 | a\n"
    )
    (wordnet / "index.noun").write_text("cat n 1 0 1 0 01\n")
    (wordnet / "noun.exc").touch()
    monkeypatch.setenv("WNSEARCHDIR", str(wordnet))
    dj.train_and_evaluate(small_config({"parser": "given"}, "svm_questions"), tmp_path / "run")
    shutil.rmtree(wordnet)
    model_folder.save(dj.load(tmp_path / "run"), tmp_path / "again")
    assert "\nWordNet 9 Copyright\nKeep this.\n" in (tmp_path / "again" / "NOTICE.txt").read_text()
    (tmp_path / "again" / "NOTICE.txt").write_text("")
    with pytest.raises(dj.UserError, match=r"NOTICE\.txt has changed"):
        dj.load(tmp_path / "again")


def test_the_hubs_marker_of_an_absent_file_is_no_path(monkeypatch):
    marker = huggingface_hub._CACHED_NO_EXIST
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: marker)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: f"{COMMIT}/config.json")
    assert identify("hf:org/tiny") == COMMIT


@pytest.fixture
def hub(tmp_path):
    """A hub on loopback, on which each file holds its own address. Yields the client's cache."""
    with loopback_hub(str.encode, COMMIT, tmp_path / "hub"):
        yield tmp_path / "hub"


def test_stanza_adds_nothing_to_the_hubs_cache_and_takes_nothing_away(hub, tmp_path, monkeypatch):
    from stanza.resources import common

    monkeypatch.setattr(common, "requests", None)  # All must go through the client on loopback.

    def fetch(name, folder):
        place = f"/org/stanza-xx/resolve/v1/models/{name}"
        common.request_file(f"https://huggingface.co{place}", tmp_path / folder / name)
        assert (tmp_path / folder / name).read_text() == place

    fetch("pos.pt", "users")  # Stanza by itself fills the cache.
    before = sorted(hub.rglob("*"))
    assert len(list(hub.rglob("pos.pt"))) == 1
    with single_copies():
        fetch("pos.pt", "ours")
        fetch("depparse.pt", "ours")
        huggingface_hub.constants.HF_HUB_OFFLINE = True  # The fixture restores it.
        fetch("pos.pt", "offline")
    assert sorted(hub.rglob("*")) == before
    assert names(tmp_path / "ours") == ["depparse.pt", "pos.pt"]


@pytest.mark.parametrize("place", ["standard", "optional", "named"])
def test_stanzas_identity_has_every_model_that_stanza_loads(tmp_path, place):
    from stanza.resources import common

    name = "default" if place == "named" else "starlang"
    package = {"tokenize": "imst", "mwt": "imst", "pos": "imst"}
    models = {kind: {"imst": {}} for kind in package}
    models["constituency"] = {name: {"dependencies": [{"model": "pretrain", "package": "conll"}]}}
    chosen = {"constituency": name}
    package |= {"standard": chosen, "optional": {"optional": chosen}, "named": {}}[place]
    index = {"tr": models | {"packages": {"default": package}}}
    (tmp_path / "resources.json").write_text(json.dumps(index))
    asked = dict.fromkeys(["tokenize", "pos", "constituency"], "default")
    loaded = common.maintain_processor_list(index, "tr", None, asked)
    loaded = common.flatten_processor_list(common.add_dependencies(index, "tr", loaded))
    files = [tmp_path / "tr" / kind / f"{model}.pt" for kind, model in loaded]
    for file in files:
        file.parent.mkdir(parents=True)
        file.write_text(file.parent.name)

    def identity():
        return StanzaParser(f"stanza:{tmp_path / 'tr'}", "constituency").identity

    hashed = files if place == "standard" else [file for file in files if file.stem == "imst"]
    stored = f"stanza {importlib.metadata.version('stanza')} tr {storage.files_digest(hashed)}"
    assert (identity() == stored) == (place == "standard")
    identities = {"parser": identity(), "vectors": ""}
    assert migrations.input_identities(identities, "stanza:tr", 2)["parser"] == stored
    identities = {identity()}
    for file in files:
        file.write_text("a model that was trained again")
        identities.add(identity())
    assert len(identities) == len(files) + 1 == 6
