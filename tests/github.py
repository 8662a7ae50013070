"""GitHub's API for the comments of the pull request team/images#12, as an Enterprise Server offers it."""

import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

USERS = {
    "workflow-token": {"login": "github-actions[bot]", "type": "Bot"},
    "own-token": {"login": "ci", "type": "User"},
}


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, comments = urlsplit(self.path), self.server.comments
        sent = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        if not (user := USERS.get(self.headers.get("Authorization", "").removeprefix("Bearer "))):
            return 401, {}
        if url.path == "/api/v3/user":
            return (403, {}) if user["type"] == "Bot" else (200, user)
        if len(sent.get("body", "")) > 65536:
            return 422, {}
        self.server.written += sent.values()
        if url.path == "/api/v3/repos/team/images/issues/12/comments":
            if self.command == "POST":
                comments.append({"id": len(comments), "user": user, **sent})
                return 201, comments[-1]
            query = dict(parse_qsl(url.query))
            size, page = min(100, int(query.get("per_page", 30))), int(query.get("page", 1))
            return 200, comments[(page - 1) * size : page * size]
        if self.command == "PATCH" and (
            one := re.fullmatch(r"/api/v3/repos/team/images/issues/comments/(\d+)", url.path)
        ):
            comments[int(one[1])] |= sent
            return 200, comments[int(one[1])]
        return 404, {}

    def respond(self):
        status, body, *headers = self.server.fault(self) or self.answer()
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.send_header("Content-Length", str(len(data := json.dumps(body).encode())))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = respond

    def log_message(self, *_):
        pass


class GitHub(ThreadingHTTPServer):
    """`tls` is a certificate with its key beside it."""

    def __init__(self, address="127.0.0.1", tls=None):
        super().__init__((address, 0), _Handler)
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(tls, tls.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.comments, self.written = [], []
        self.fault = lambda request: None  # or the status, body and headers to answer with
        self.pull_request = f"{'https' if tls else 'http'}://{address}:{self.server_port}/team/images/pull/12"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
