"""Package overlays, and what is fetched once."""

import json
import subprocess
import sys
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.entry import Node, script


def wheel(folder, name, version, *needs):
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}", *(f"Requires-Dist: {n}" for n in needs)]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", f"VERSION = {version}")
        archive.writestr(f"{name}-{version}.dist-info/METADATA", "\n".join(metadata))
        archive.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr(f"{name}-{version}.dist-info/RECORD", "")


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """As in fms-hf-tuning's images, the packages are on PYTHONPATH. The index has a newer release of each."""
    folder = tmp_path_factory.mktemp("image")
    for name in "torch", "kept", "companion":
        wheel(folder, name, 1)
        wheel(folder, name, 2)
    wheel(folder, "library", 1, "torch", "kept", "companion")
    wheel(folder, "library", 2, "torch", "kept", "companion>=2")
    wheel(folder, "library", 3, "torch>=2")
    for old in folder.glob("*-1-*.whl"):
        zipfile.ZipFile(old).extractall(folder / "site")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    env = {"PYTHONPATH": folder / "site", "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": folder}
    return {"python": folder / "venv" / "bin" / "python", "env": env}


def test_an_overlay_replaces_only_what_it_must_and_is_built_once(tmp_path, image):
    text = "import companion, kept, library, torch; print([m.VERSION for m in (library, companion, kept, torch)])"
    workload = {"command": script(tmp_path, text + "; print({'train_runtime': 1, 'train_loss': 1})")}
    env = image["env"] | {"FMS_PERF_CACHE": tmp_path / "cache"}
    for name, index in ("first", {}), ("second", {"PIP_FIND_LINKS": None}):
        node = Node(tmp_path / name, workload, packages=["library==2"], python=image["python"], env=env | index)
        measured = node.ok()
        assert "[2, 2, 1, 1]" in node.text
        assert measured.packages == {"library": "2", "companion": "2", "kept": "1", "torch": "1"}
        assert "overlay" in measured.phases


@pytest.mark.parametrize("requirement", ["library==9", "library==3"])
def test_a_missing_release_or_one_that_needs_another_torch_is_not_installed(tmp_path, image, requirement):
    measured = Node(tmp_path, packages=[requirement], **image).wait()
    assert (measured.outcome, requirement in measured.evidence) == ("not-installed", True)


@pytest.fixture
def server():
    body = json.dumps([{"instruction": f"Say {n}", "input": "", "output": str(n)} for n in range(10)]).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(404 if "missing" in self.path else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            time.sleep(0.3)
            self.wfile.write(body[:20] if "cut" in self.path else body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.requests, served.url = 0, f"http://127.0.0.1:{served.server_port}"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


def test_concurrent_fetches_download_once(tmp_path, server):
    workload = {"dataset": {"source": f"{server.url}/rows.json"}, "args": {"data": "{dataset}"}}
    env = {"FMS_PERF_CACHE": tmp_path / "cache", "no_proxy": "127.0.0.1"}
    nodes = [Node(tmp_path / str(n), workload, env=env, fetch=True) for n in range(4)]
    assert [(node.process.wait(), node.records()[-1]["kind"]) for node in nodes] == [(0, "exit")] * 4
    Node(tmp_path, workload, env=env).ok()
    assert server.requests == 1


@pytest.mark.parametrize("name", ["missing", "cut"])
def test_a_failed_download_is_not_cached(tmp_path, server, name):
    workload = {"dataset": {"source": f"{server.url}/{name}"}}
    node = Node(tmp_path, workload, env={"FMS_PERF_CACHE": tmp_path / "cache", "no_proxy": "127.0.0.1"}, fetch=True)
    assert node.wait().outcome == "access"
    assert all(path.suffix for path in (tmp_path / "cache").iterdir())
