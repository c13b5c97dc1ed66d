"""Just enough of the Hugging Face hub to serve one model."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SHARDED = {
    "config.json": b"{}",
    "tokenizer.json": b"[]",
    "model.safetensors.index.json": json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}).encode(),
    "1.safetensors": b"one",
    "2.safetensors": b"two",
}


class Hub(ThreadingHTTPServer):
    commit = "c" * 40

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {"config.json": b"{}"}
        self.older = {}
        """The files of other commits than the newest, by commit."""
        self.tags = {}
        self.lists_files = True
        self.refusals = 0
        """So many downloads fail before one works."""
        self.downloads = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def push(self, commit, files):
        self.older[self.commit] = self.files
        self.commit, self.files = commit, files


class Handler(BaseHTTPRequestHandler):
    def asked_for(self):
        """The commit that the path names, that commit's files, and the name of the file."""
        found = re.search(r"/(?:resolve|revision)/([^/?]+)/?([^?]*)", self.path)
        revision, name = found.groups() if found else ("main", "")
        hub = self.server
        commit = hub.tags.get(revision, revision if revision in hub.older else hub.commit)
        return commit, hub.older.get(commit, hub.files), name

    def do_HEAD(self):
        _, files, name = self.asked_for()
        self.reply(files.get(name))

    def do_GET(self):
        hub, body = self.server, None
        commit, files, name = self.asked_for()
        if not self.path.startswith("/api/"):
            hub.refusals -= 1
            if hub.refusals < 0:
                hub.downloads.append(self.headers["Authorization"])
                body = files.get(name)
        elif hub.lists_files:
            listed = [{"rfilename": each, "size": len(content)} for each, content in files.items()]
            body = json.dumps({"id": "a/b", "sha": commit, "siblings": listed}).encode()
        self.reply(body)
        self.wfile.write(body or b"")

    def reply(self, body):
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Length", str(len(body or b"")))
        if body is not None:
            self.send_header("X-Repo-Commit", self.asked_for()[0])
            self.send_header("ETag", f'"{hashlib.sha1(body).hexdigest()}"')
        self.end_headers()

    def log_message(self, *arguments):
        pass


def cache(root, model, files):
    """Write a hub cache that holds these files of a model, and return their folder."""
    repository = root / f"models--{model.replace('/', '--')}"
    snapshot = repository / "snapshots" / Hub.commit
    snapshot.mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(Hub.commit)
    for name, content in files.items():
        (snapshot / name).write_bytes(content)
    return snapshot
