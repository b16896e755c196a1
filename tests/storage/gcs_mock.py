"""A mock of the part of Google Cloud Storage's JSON API that PyArrow's client uses.

Like the real service it has no folders, and a listing with a delimiter returns them as `prefixes`.
"""

import json
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        url = urlsplit(self.path)
        query, objects = dict(parse_qsl(url.query)), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        name = unquote(url.path.partition("/o/")[2])
        if url.path == "/token":
            self.reply(
                {"access_token": "a", "id_token": "b", "token_type": "Bearer", "expires_in": 999}
            )
        elif self.command == "POST":
            upload = str(next(self.server.numbers))
            self.server.uploads[upload] = query.get("name") or json.loads(body)["name"], bytearray()
            self.reply({}, Location=f"http://{self.headers['Host']}/upload?upload_id={upload}")
        elif self.command == "PUT":
            self.receive(*self.server.uploads[query["upload_id"]], body)
        elif url.path.endswith("/o"):
            self.list(query.get("prefix", ""), query.get("delimiter"))
        elif not name:
            self.reply({"name": "maps"})
        elif (found := objects.get(name)) is None:
            self.reply({"error": {"code": 404, "message": "No such object"}}, 404)
        elif self.command == "DELETE":
            objects.pop(name, None)
            self.reply(b"", 204)
        elif query.get("alt") == "media":
            self.download(found[1])
        else:
            self.reply(found[0])

    do_GET = do_POST = do_PUT = do_DELETE = handle_request  # noqa: N815 (the base class's names)

    def receive(self, name, content, part):
        content += part
        if self.headers["Content-Range"].endswith("/*"):
            return self.reply(b"", 308, Range=f"bytes=0-{len(content) - 1}")
        now = datetime.now(UTC).isoformat()
        metadata = {"bucket": "maps", "name": name, "size": str(len(content)), "updated": now}
        metadata |= {"generation": str(next(self.server.numbers)), "timeCreated": now}
        self.server.objects[name] = metadata, bytes(content)
        return self.reply(metadata)

    def download(self, content):
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.reply(content)
        start = int(span[1])
        part = content[start : int(span[2]) + 1 if span[2] else None]
        if not part:
            return self.reply(b"", 416)
        header = {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(content)}"}
        return self.reply(part, 206, **header)

    def list(self, prefix, delimiter):
        items, prefixes = [], set()
        for name, (metadata, _) in sorted(self.server.objects.copy().items()):
            if not name.startswith(prefix):
                continue
            if delimiter and delimiter in (rest := name.removeprefix(prefix)):
                prefixes.add(prefix + rest.partition(delimiter)[0] + delimiter)
            else:
                items.append(metadata)
        self.reply({"items": items, "prefixes": sorted(prefixes)})

    def reply(self, content, status=200, **headers):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        with suppress(ConnectionError):  # The client drops a download that it no longer needs.
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@contextmanager
def gcs_mock(folder):
    """Serve one bucket, and yield the environment that points Google's client at it.

    The server needs its own process, because PyArrow makes some requests while it holds the GIL.
    """
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            address = f"http://127.0.0.1:{int(server.stdout.readline())}"
            # Without credentials, the client would ask the cloud's metadata address for a token.
            user = dict.fromkeys(["client_id", "client_secret", "refresh_token"], "mock")
            user |= {"type": "authorized_user", "token_uri": f"{address}/token"}
            (file := folder / "credentials.json").write_text(json.dumps(user))
            yield {
                "CLOUD_STORAGE_EMULATOR_ENDPOINT": address,
                "GOOGLE_APPLICATION_CREDENTIALS": str(file),
            }
        finally:
            server.kill()


if __name__ == "__main__":
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.objects, http.uploads, http.numbers = {}, {}, count(1)
        print(http.server_port, flush=True)
        http.serve_forever()
