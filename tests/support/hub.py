"""Just enough of the Hugging Face hub to serve one model with one file."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CONTENT = b"{}"


class Hub(ThreadingHTTPServer):
    commit = "c" * 40

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.downloads = []
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.reply(CONTENT)

    def do_GET(self):
        etag = hashlib.sha1(CONTENT).hexdigest()
        if "/tree/" in self.path:
            body = json.dumps([{"type": "file", "path": "config.json", "size": 2, "oid": etag}]).encode()
        elif self.path.startswith("/api/"):
            files = [{"rfilename": "config.json", "size": 2}]
            body = json.dumps({"id": "a/b", "sha": Hub.commit, "siblings": files}).encode()
        else:
            self.server.downloads.append(self.headers["Authorization"])
            body = CONTENT
        self.reply(body)
        self.wfile.write(body)

    def reply(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Repo-Commit", Hub.commit)
        self.send_header("ETag", f'"{hashlib.sha1(CONTENT).hexdigest()}"')
        self.end_headers()

    def log_message(self, *arguments):
        pass
