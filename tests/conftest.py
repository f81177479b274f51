import contextlib
import functools
import gc
import http.server
import importlib.util
import logging
import os
import threading
from pathlib import Path
from unittest import mock

import filelock
import jax
import pytest
import threadpoolctl
from helpers import JAX_OPTIONS, ROOT, XLA_FLAGS, lacking, python, small_config

import depcnn_jax
from depcnn_jax.main import main
from depcnn_jax.models.catalog import ENCODERS
from depcnn_jax.support import downloads
from depcnn_jax.tasks import TASKS
from depcnn_jax.training.optimizers import LOSSES, OPTIMIZERS

jax.config.update("jax_numpy_rank_promotion", "raise")
# In the environment too, so that the processes that tests start find the same compiled programs.
for option, value in JAX_OPTIONS.items():
    jax.config.update(option, value)
    os.environ[option.upper()] = str(value)
if jax.__version_info__ < (0, 11):  # XLA refuses a flag that its version lacks.
    os.environ["XLA_FLAGS"] = XLA_FLAGS

# Each worker has one core. A second thread of BLAS or PyTorch would spin while it waits for one.
os.environ["OMP_NUM_THREADS"] = "1"
threadpoolctl.threadpool_limits(1)
gc.set_threshold(100_000)  # As the command line has it.

# A worker takes a whole file. With the slowest ones first, the workers end together.
SLOWEST = ["docs", "real_data", "devices", "stored_runs", "encoders", "parsers", "resume"]
SLOWEST += ["trainer", "other_tasks", "vmapped", "optimizers", "packaging", "pairs", "fine_tuning"]

DATA_DIR = os.environ.get("DEPCNN_DATA_DIR")
os.environ.pop("STANZA_RESOURCES_DIR", None)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory, worker_id):
    """A folder that all of xdist's workers share."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


@pytest.fixture(scope="session", autouse=True)
def session_cache(session_folder):
    folder = session_folder / "cache"
    os.environ["DEPCNN_CACHE_DIR"] = str(folder)
    # Only tests that ask for it see it. Any earlier, and xdist's workers would not inherit it.
    os.environ.pop("DEPCNN_DATA_DIR", None)
    jax.config.update("jax_compilation_cache_dir", str(folder / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    with mock.patch("os.fsync"):
        yield


@pytest.fixture(scope="session", autouse=True)
def programs_shared_between_tests():
    """The tests' programs are small, and tracing them again is not."""
    with mock.patch("depcnn_jax.support.programs.MAX_PROGRAMS", 2000):
        yield


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """A program holds about 30 memory mappings, and Linux allows a process 65,530."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 50_000:
        jax.clear_caches()
        gc.unfreeze()


@pytest.fixture(autouse=True)
def short_collections():
    """Cached programs pile up, and a garbage collection that walked them all would take seconds."""
    gc.collect()
    gc.freeze()


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache for one test."""
    monkeypatch.setenv("DEPCNN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def no_figures(request, monkeypatch):
    """Drawing takes up to a second a run, so only tests that ask for `figures` do it."""
    if "figures" not in request.fixturenames:
        monkeypatch.setattr(
            "depcnn_jax.experiments.reporting.figures.save_figures", lambda *_: None
        )
        monkeypatch.setattr("depcnn_jax.experiments.reporting.figures.data_uri", lambda draw: "")


@pytest.fixture
def figures(monkeypatch):
    """Lets reports and comparisons draw, and gains each `Figure` that goes into a page."""
    from depcnn_jax.experiments.reporting.figures import data_uri

    drawn = []

    def recorded(draw):
        return data_uri(lambda: drawn.append(draw()) or drawn[-1])

    monkeypatch.setattr("depcnn_jax.experiments.reporting.figures.data_uri", recorded)
    return drawn


@pytest.fixture
def registries():
    """Forgets what a test registers."""
    with contextlib.ExitStack() as stack:
        for table in (ENCODERS, TASKS, LOSSES, OPTIMIZERS):
            stack.enter_context(mock.patch.dict(table))
            stack.enter_context(mock.patch.dict(table.plugins))
        yield


@pytest.fixture
def cpu_layout(monkeypatch):
    """Has a trainer lay out its batches as for a CPU, on any backend."""
    monkeypatch.setattr("depcnn_jax.training.trainer.on_accelerator", lambda: False)


@pytest.fixture
def data_dir(monkeypatch):
    if not DATA_DIR or not Path(DATA_DIR, "sst").is_dir():
        lacking("set DEPCNN_DATA_DIR to a folder of the benchmarks' files")
    monkeypatch.setenv("DEPCNN_DATA_DIR", DATA_DIR)
    return Path(DATA_DIR)


@pytest.fixture(scope="session")
def spacy_model():
    model = os.environ.get("DEPCNN_TEST_SPACY", "en_core_web_lg")
    if not Path(model).is_dir() and not importlib.util.find_spec(model):
        lacking("run `python -m spacy download en_core_web_lg`, or set DEPCNN_TEST_SPACY")
    import spacy

    load = functools.cache(spacy.load)  # It takes a second, and parsing changes no pipeline.
    with mock.patch("spacy.load", lambda name, exclude=(): load(name, exclude=tuple(exclude))):
        yield f"spacy:{model}"


@pytest.fixture(scope="session")
def stanza_model(session_folder):
    root, tools = session_folder / "stanza", {"PYTHONPATH": str(ROOT / "tools" / "data")}
    with filelock.FileLock(session_folder / "stanza.lock"):
        if not root.exists():
            root.mkdir()
            python(ROOT / "tests" / "tiny_stanza.py", root, cwd=root, env=tools)
    return f"stanza:{root / 'en'}"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves `server.root` on loopback. Paths in `server.cut` break off halfway.

    Each request first takes the next of `server.faults`, if any.
    """

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            httpd.requests.append(self.path)
            httpd.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            fault = httpd.faults.pop(0) if httpd.faults else ""
            if fault == "busy" or not (path := Path(self.translate_path(self.path))).is_file():
                return self.send_error(503 if fault == "busy" else 404)
            start *= fault != "no ranges" and self.path not in httpd.cut
            if not (content := path.read_bytes()[start:]):
                return self.send_error(416)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            is_cut = fault in ("drop", "stall") or self.path in httpd.cut
            content = content[::-1] if fault == "wrong" else content
            self.wfile.write(content[: len(content) // 2] if is_cut else content)
            if fault == "stall":
                self.rfile.read(1)  # Until the client gives up.
            return None

        def log_message(self, *_):
            pass

    monkeypatch.setattr(downloads, "_PAUSES", (0, 0, 0))
    root = tmp_path / "served"
    root.mkdir()
    handler = functools.partial(Handler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        httpd.root, httpd.url = root, f"http://127.0.0.1:{httpd.server_port}"
        httpd.requests, httpd.starts, httpd.faults, httpd.cut = [], [], [], set()
        threading.Thread(target=httpd.serve_forever, args=(0.01,), daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    """Runs the command line in `tmp_path`, and returns its status, output and log."""
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("depcnn_jax")

    def run(*arguments):
        capfd.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        finally:
            log.handlers, log.propagate = [], True
        return status, *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def workdir(tmp_path_factory):
    """A finished run of a small depCNN, whose parser is `chain`."""
    folder = tmp_path_factory.mktemp("run")
    depcnn_jax.train_and_evaluate(small_config({"parser": "chain", "train.epochs": 6}), folder)
    return folder
