"""A package from a git server that wants a password is installed, and no cache keeps the password."""

import base64
import functools
import http.server
import subprocess
import sys
import threading

from fms_perf.backends import environments
from fms_perf.spec.variant import Variant

PASSWORD = "made-up-7qwkzmvb"


class Git(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}":
            return super().do_GET()
        self.send_response(401)
        self.send_header("WWW-Authenticate", "Basic")
        self.end_headers()


def test_the_password_of_a_git_address_reaches_no_cache(tmp_path, monkeypatch):
    source = tmp_path / "lib"
    source.mkdir()
    (source / "pyproject.toml").write_text('[project]\nname = "lib"\nversion = "1"\n')
    (source / "lib.py").write_text("")
    git = "git -c user.name=a -c user.email=a@example.invalid"
    steps = f"git init -q && git add . && {git} commit -qm First && git update-server-info && git rev-parse HEAD"
    commit = subprocess.run(steps, shell=True, cwd=source, check=True, capture_output=True, text=True).stdout.strip()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache" / "uv"))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Git, directory=source)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        package = f"lib @ git+http://me:{PASSWORD}@127.0.0.1:{server.server_port}/.git@{commit}"
        built = environments.for_variant(Variant(name="a", python=sys.executable, packages=[package]))
        server.shutdown()
    assert (built.overlay / "lib.py").exists()
    cached = [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert [path for path in cached if PASSWORD.encode() in path.read_bytes()] == []
