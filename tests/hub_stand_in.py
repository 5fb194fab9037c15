"""Enough of the Hugging Face Hub, on loopback, for the real client to download data sets and upload models."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "1" * 40
API = re.compile(r"/api/(?:datasets|models)/([^/]+/[^/]+)(?:/([\w-]+)/[^/]+/?(.*))?")
FILE = re.compile(r"(?:/datasets)?/([^/]+/[^/]+)/resolve/[^/]+/(.+)")


class Handler(BaseHTTPRequestHandler):
    def serve(self):
        url = urlsplit(self.path)
        path, self.query = unquote(url.path), parse_qs(url.query)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path == "/api/repos/create":
            wanted = json.loads(self.body)
            name = f"{wanted['organization']}/{wanted['name']}"
            (self.server.root / name).mkdir(parents=True, exist_ok=True)
            return self.reply({"url": f"{self.server.url}/{name}"})
        if path == "/api/validate-yaml":
            return self.reply({})
        if (match := API.fullmatch(path)) and (self.server.root / match[1]).is_dir():
            self.name, self.repository = match[1], self.server.root / match[1]
            return self.reply(getattr(self, (match[2] or "revision").replace("-", "_"))(match[3]))
        if (match := FILE.fullmatch(path)) and (file := self.server.root / match[1] / match[2]).is_file():
            return self.reply(file.read_bytes())
        return self.reply(b"", 404)

    do_GET = do_HEAD = do_POST = serve

    def entry(self, path):
        kind = "file" if path.is_file() else "directory"
        return {
            "type": kind,
            "path": str(path.relative_to(self.repository)),
            "size": path.stat().st_size,
            "oid": COMMIT,
        }

    def revision(self, _):
        files = [{"rfilename": self.entry(path)["path"]} for path in self.repository.rglob("*") if path.is_file()]
        return {"id": self.name, "sha": COMMIT, "siblings": files, "private": False, "gated": False}

    def tree(self, folder):
        is_recursive = self.query.get("recursive", [""])[0].lower() == "true"
        return [*map(self.entry, sorted((self.repository / folder).glob("**/*" if is_recursive else "*")))]

    def paths_info(self, _):
        paths = [self.repository / name for name in parse_qs(self.body.decode()).get("paths", ())]
        return [self.entry(path) for path in paths if path.exists()]

    def preupload(self, _):
        return {
            "files": [
                {**file, "uploadMode": "regular", "shouldIgnore": False} for file in json.loads(self.body)["files"]
            ]
        }

    def commit(self, _):
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                path = self.repository / line["value"]["path"]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(base64.b64decode(line["value"]["content"]))
        return {"commitUrl": f"{self.server.url}/{self.name}/commit/{COMMIT}", "commitOid": COMMIT}

    def reply(self, content, status=200):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        headers = {"Content-Length": len(content), "X-Repo-Commit": COMMIT, "ETag": hashlib.sha1(content).hexdigest()}
        self.send_response(status)
        for name, value in (headers | ({"X-Error-Code": "EntryNotFound"} if status == 404 else {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    def log_message(self, *args):
        pass


@contextmanager
def serving(handler, **attributes):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        vars(server).update(attributes, url=f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def hub(root, cache):
    """Serves each folder `root/OWNER/NAME`. Yields the environment that points a new process at it alone."""
    with serving(Handler, root=root) as server:
        yield {
            "HF_ENDPOINT": server.url,
            "HF_HOME": str(cache),
            "HF_HUB_CACHE": str(cache / "hub"),
            "HF_TOKEN": "stand-in",
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
