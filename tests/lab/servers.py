"""Small HTTP and HTTPS servers on loopback, which record what they are asked."""

import json
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    """From the address and from a form."""
    headers: Message


def certificate(folder):
    """Writes a self-signed certificate for loopback, with its key beside it, and returns its path."""
    path = folder / "server.crt"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -days 2"
    names = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run([*command.split(), *names, *files], check=True, capture_output=True)
    return path


@contextmanager
def refusing():
    """The host and port of a socket that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@contextmanager
def serve(answer, tls=None, address="127.0.0.1"):
    """`answer(request)` gives a status, a body (JSON data, bytes or an iterator of bytes) and maybe headers."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            asked.append(
                request := Request(self.command, url.path, dict(parse_qsl(f"{url.query}&{form}")), self.headers)
            )
            status, body, headers = (*answer(request), {})[:3]
            body = json.dumps(body).encode() if isinstance(body, dict | list) else body
            with suppress(OSError):
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                for part in [] if self.command == "HEAD" else [body] if isinstance(body, bytes) else body:
                    self.wfile.write(part)

        do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = respond

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((address, 0), Handler) as server:
        if tls:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(tls, tls.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.host, server.asked = f"{address}:{server.server_port}", asked
        server.url = f"{'https' if tls else 'http'}://{server.host}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
