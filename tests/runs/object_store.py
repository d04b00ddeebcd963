"""Enough of Google Cloud Storage's JSON API, on loopback, for the real gcsfs, TensorStore and Orbax clients."""

import base64
import email
import hashlib
import itertools
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlsplit

BUCKET = "bucket"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "application/json", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def refuse(self, status):
        self.reply(status, b"" if status == 304 else {"error": {"code": status, "message": "refused"}})

    def describe(self, name):
        content, generation = self.server.objects[name]
        digest, time = base64.b64encode(hashlib.md5(content).digest()).decode(), "2020-01-01T00:00:00.000Z"
        described = {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": str(len(content))}
        return described | {"generation": str(generation), "md5Hash": digest, "updated": time, "timeCreated": time}

    def handle_any(self):
        url, objects = urlsplit(self.path), self.server.objects
        query, body = dict(parse_qsl(url.query)), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = unquote(url.path.partition("/o/")[2]) or query.get("name", "")
        with self.server.lock:
            generation = str(objects.get(name, (b"", 0))[1])
            if query.get("ifGenerationMatch", generation) != generation:
                self.refuse(412)
            elif self.command in ("POST", "PUT"):
                self.upload(name, query, body)
            elif url.path.rstrip("/").endswith("/o"):
                self.list_objects(query.get("prefix", ""), query.get("delimiter"))
            elif not name:
                self.reply(200, {"kind": "storage#bucket", "name": BUCKET})
            elif name not in objects:
                self.refuse(404)
            elif self.command == "DELETE":
                del objects[name]
                self.reply(204)
            elif query.get("ifGenerationNotMatch") == generation:
                self.refuse(304)
            elif query.get("alt") == "media":
                self.download(objects[name][0], generation)
            else:
                self.reply(200, self.describe(name))

    do_GET = do_POST = do_PUT = do_DELETE = handle_any

    def upload(self, name, query, body):
        if query.get("uploadType") == "resumable":
            where = f"http://{self.headers['Host']}/upload/storage/v1/b/{BUCKET}/o?name="
            return self.reply(200, Location=where + quote(name or json.loads(body)["name"], safe=""))
        if query.get("uploadType") == "multipart":
            boundary = email.message_from_string(f"Content-Type: {self.headers['Content-Type']}").get_boundary()
            about, content = (part.partition(b"\n\n")[2] for part in body.split(b"--" + boundary.encode())[1:3])
            name, body = json.loads(about)["name"], content.removesuffix(b"\n")
        self.server.objects[name] = body, next(self.server.generations)
        return self.reply(200, self.describe(name))

    def download(self, content, generation):
        if "Range" not in self.headers or not content:
            return self.reply(200, content, x_goog_generation=generation)
        first, last = self.headers["Range"].removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(content)), len(content) - 1)
        span = f"bytes {first}-{last}/{len(content)}"
        return self.reply(206, content[first : last + 1], Content_Range=span, x_goog_generation=generation)

    def list_objects(self, prefix, delimiter):
        names = sorted(name for name in self.server.objects if name.startswith(prefix))
        nested = {name for name in names if delimiter and delimiter in name[len(prefix) :]}
        folders = sorted({name[: name.index(delimiter, len(prefix)) + 1] for name in nested})
        items = [self.describe(name) for name in names if name not in nested]
        self.reply(200, {"kind": "storage#objects", "items": items, "prefixes": folders})


@contextmanager
def object_store():
    """Yield the objects by name, and an environment in which no client looks for credentials or for Google."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.objects, server.lock, server.generations = {}, threading.Lock(), itertools.count(1)
        server.socket.listen(128)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        environment = {"STORAGE_EMULATOR_HOST": url, "TENSORSTORE_GCS_HTTP_URL": url, "NO_GCE_CHECK": "true"}
        environment |= {"GOOGLE_AUTH_TOKEN_FOR_TESTING": "none", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
        try:
            yield server.objects, environment | dict.fromkeys(("FSSPEC_GCS", "FSSPEC_GS"), '{"token": "anon"}')
        finally:
            server.shutdown()
