"""Runs the app of docs/serving.md on loopback under several clients.

    python tools/checks/check_serving.py --export=DIR --input=FILE [--requests=10000] [--clients=8]

Most requests hold one of the file's texts. Some hold many, and some a text of a new length.
"""

import argparse
import contextlib
import http.client
import importlib
import json
import random
import re
import socket
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil
import uvicorn

from depcnn_jax.inputs.files.reader import Layout, read_examples
from depcnn_jax.trees.tree import as_string

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"
STAGES = 10
TOLERANCE = 1e-5
ROOM = 1.05  # How far memory may rise over the second half of the requests.


@contextlib.contextmanager
def serving(app: Any) -> Iterator[int]:
    """Yields the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=600))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def difference(served: dict, wanted: dict) -> float:
    """Is the largest among a classifier's probabilities, and 1 for another prediction."""
    if served["prediction"] != wanted["prediction"]:
        return 1.0
    pairs = zip(*((row["probabilities"] or {}).values() for row in (served, wanted)), strict=True)
    return max((abs(ours - theirs) for ours, theirs in pairs), default=0.0)


def check(folder: str, path: str, requests: int, clients: int) -> dict[str, Any]:
    sys.path.insert(0, folder)
    export = sys.modules["questions_model"] = importlib.import_module(Path(folder).name)
    programs = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    exec(programs[1], page := dict[str, Any]())
    short = [
        as_string(example.text) for example in read_examples(path, Layout(), need_labels=False)
    ]
    words, rng = " ".join(short).split(), random.Random(0)
    texts = short + [" ".join(rng.choices(words, k=round(4000 ** (n / 29)))) for n in range(30)]

    def client(port: int, seed: int) -> float:
        rng, worst = random.Random(seed), 0.0
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
            for _ in range(requests // (STAGES * clients)):
                count = rng.randint(2, 200) if rng.random() < 0.02 else 1
                picks = rng.choices(range(len(texts)), k=count)
                body = json.dumps([texts[pick] for pick in picks]).encode()
                connection.request("POST", "/predict", body, {"Content-Type": "application/json"})
                answers = zip(json.load(connection.getresponse()), picks, strict=True)
                worst = max(worst, *(difference(row, wanted[pick]) for row, pick in answers))
        return worst

    wanted = export.predict(texts)
    differences, megabytes, start = list[float](), [], time.perf_counter()
    with serving(page["app"]) as port, ThreadPoolExecutor(clients) as pool:
        for stage in range(STAGES):
            seeds = range(stage * clients, (stage + 1) * clients)
            differences += pool.map(client, [port] * clients, seeds)
            megabytes.append(round(psutil.Process().memory_info().rss / 1e6))
    return {
        "requests": requests // (STAGES * clients) * STAGES * clients,
        "seconds": round(time.perf_counter() - start),
        "largest_difference": max(differences),
        "megabytes": megabytes,
    }


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--export", required=True)
    options.add_argument("--input", required=True)
    options.add_argument("--requests", type=int, default=10_000)
    options.add_argument("--clients", type=int, default=8)
    measured = check(*vars(options.parse_args()).values())
    print(json.dumps(measured))
    megabytes = measured["megabytes"]
    grew = max(megabytes[STAGES // 2 :]) > ROOM * max(megabytes[: STAGES // 2])
    sys.exit(measured["largest_difference"] > TOLERANCE or grew)


if __name__ == "__main__":
    main()
