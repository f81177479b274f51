"""A Hugging Face hub on loopback, which the real client is pointed at."""

import contextlib
import hashlib
import http.server
import threading
from unittest import mock

import huggingface_hub


@contextlib.contextmanager
def loopback_hub(content_of, commit, cache):
    """Serves `content_of(path)` at each path. Yields the server, which answers with `status`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            content = content_of(self.path)
            self.send_response(server.status)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", len(content))
            self.end_headers()
            self.wfile.write(content * (self.command == "GET"))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url, server.status = f"http://127.0.0.1:{server.server_port}", 200
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        with mock.patch.multiple(
            huggingface_hub.constants,
            ENDPOINT=url,
            HUGGINGFACE_CO_URL_TEMPLATE=url + "/{repo_id}/resolve/{revision}/{filename}",
            HF_HUB_CACHE=str(cache),
            HF_HUB_OFFLINE=False,
            HF_HUB_DISABLE_TELEMETRY=True,
            HF_HUB_DISABLE_IMPLICIT_TOKEN=True,
        ):
            yield server
        server.shutdown()
