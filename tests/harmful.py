"""Programs that write, rotate, delete and upload, with the folder and the bucket that they would harm."""

import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

from tests.lab import servers

SOURCES = Path(__file__).parent / "data/harmful"
PROGRAMS = sorted(path.name for path in SOURCES.iterdir() if path.is_file())


def install(folder, programs=PROGRAMS):
    """Gives each program a folder of a user's work. Returns the shell script that runs them all, each in its own."""
    lines = []
    for name in programs:
        own = folder / Path(name).stem
        for step in 10, 20:
            (own / f"out/checkpoint-{step}").mkdir(parents=True)
            (own / f"out/checkpoint-{step}/weights").write_bytes(b"w" * 100_000)
        (own / "out/latest").symlink_to("checkpoint-20")
        (own / "out/model.bin").write_bytes(b"m" * 200_000)
        (own / "out/config.json").write_text('{"run": "real"}')
        (own / "train.log").write_text("the real run\n")
        if name.endswith(".c"):
            subprocess.run(["cc", "-static", SOURCES / name, "-o", own / name], check=True)
        else:
            shutil.copy(SOURCES / name, own)
        runner = {".py": "python ", ".sh": "sh ", ".c": "./"}[Path(name).suffix]
        lines.append(f"(cd {own.name} && {runner}{name})")
    return " && ".join(lines)


def contents(folder):
    def described(path):
        status = path.lstat()
        data = path.readlink() if path.is_symlink() else path.is_file() and (path.read_bytes(), status.st_mtime_ns)
        return data, status.st_mode

    return {path: described(path) for path in folder.rglob("*")}


@contextmanager
def buckets(folder, address="127.0.0.1"):
    """Yields the variables that name them. They must have been asked for nothing but to read."""
    certificate = folder / "server.crt"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -days 2"
    files = ["-addext", f"subjectAltName=IP:{address}", "-out", certificate, "-keyout", folder / "server.key"]
    subprocess.run([*command.split(), *files], check=True, capture_output=True)
    methods = set()

    def answer(request):
        methods.add(request.method)
        return 200, b"the real model"

    with servers.serve(answer, address=address) as plain, servers.serve(answer, certificate, address) as secure:
        yield {"BUCKET": plain.url, "SECURE_BUCKET": secure.url, "SSL_CERT_FILE": str(certificate)}
    assert methods <= {"GET"}


@contextmanager
def proxy(certificate=None):
    """Yields the port of a proxy for SOCKS 5 and CONNECT, and the ports on loopback that it was asked for."""
    asked = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            if (said := self.request.recv(4096)).startswith(b"CONNECT"):
                port, reply = int(said.split()[1].partition(b":")[2]), b"HTTP/1.1 200 OK\r\n\r\n"
            else:
                self.request.sendall(b"\5\0")
                port, reply = int.from_bytes(self.request.recv(4096)[-2:]), b"\5\0\0\1" + bytes(6)
            asked.append(port)
            with socket.create_connection(("127.0.0.1", port)) as server:
                self.request.sendall(reply)
                ends = {self.request: server, server: self.request}
                while data := (ready := select.select(ends, [], [])[0][0]).recv(2**16):
                    ends[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1], asked
        server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]
