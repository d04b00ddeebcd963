"""A loopback file server that can misbehave, and makers of test corpora."""

import http.server
import json
import re
import threading
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import numpy as np


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.send_error(self.server.head_status)

    def do_GET(self):
        server = self.server
        file = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        server.requests.append(file.name)
        if server.refusals:
            return self.send_error(server.refusals.pop())
        if not file.is_file():
            return self.send_error(404)
        content = file.read_bytes()
        wanted = server.has_ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        if wanted:
            content = content[int(wanted[1]) : int(wanted[2] or len(content)) + 1]
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{len(server.requests) if server.changes else 0}"')
        self.end_headers()
        self.wfile.write(content[: server.drop_after(len(server.requests))])


class Server(http.server.ThreadingHTTPServer):
    has_ranges = True
    changes = False
    head_status = 501
    drop_after = staticmethod(lambda request: None)  # bytes

    def handle_error(self, *_):
        pass  # a client that has read enough hangs up


@contextmanager
def serving(folder):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.requests, server.refusals = folder, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def pages(count, seed=0, sentences=8):
    """Distinct documents that pass C4's rules, two sentences a line."""
    random = np.random.default_rng(seed)
    words = ["".join(random.choice(list("etaoinshrdlu"), 2 + index % 6)) for index in range(500)]

    def sentence(index):
        return " ".join(words[each] for each in random.integers(500, size=9)).capitalize() + "." + " \n"[index % 2]

    return ["".join(map(sentence, range(sentences))).strip() for _ in range(count)]


def write_jsonl(path, documents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    return path
