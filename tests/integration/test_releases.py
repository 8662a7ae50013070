import http.server
import threading
from functools import partial

import pytest
from packaging.version import Version

from fms_perf.cli import options
from fms_perf.cli.app import execute
from fms_perf.clients import releases
from fms_perf.engine.candidates import with_candidates
from fms_perf.errors import RunError, UsageError

RELEASES = ["1.0", "1.1", "1.1.post1", "1.2", "1.10", "2.0rc1", "2.0", "2.1"]


class Index(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        files = {f"demo_lib-{release}-py3-none-any.whl": " data-yanked=''" * (release == "1.2") for release in RELEASES}
        if self.path == "/simple/compiled/":
            files = {
                f"compiled-{n}.0-cp3{minor}-cp3{minor}-win_amd64.whl": f" data-requires-python='&gt;=3.{minor}'"
                for n, minor in enumerate((11, 11, 12, 15, 15))
            }
        self.send_response(
            {"/simple/demo-lib/": 200, "/simple/compiled/": 200, "/private/demo-lib/": 401}.get(self.path, 404)
        )
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write("".join(f"<a href='/{name}'{more}>{name}</a>" for name, more in files.items()).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def index(tmp_path, monkeypatch):
    """The address of a package index, which pip's settings name."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        (tmp_path / "pip.conf").write_text(f"[global]\nindex-url = http://{address}/simple\n")
        for name in "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
        monkeypatch.setenv("UV_NO_CACHE", "1")
        yield address
        server.shutdown()


def candidates(good, bad, over="auto"):
    return [variant.name for variant in with_candidates(options.NO_FLAGS.comparing([good, bad]), over).spec.variants]


def test_releases_come_in_version_order_without_yanked_ones_and_candidates(index):
    between = candidates("demo-lib==1.0", "demo-lib==2.1")[1:-1]
    assert between == ["demo-lib==1.1", "demo-lib==1.1.post1", "demo-lib==1.10", "demo-lib==2.0"]
    assert candidates("demo-lib==2.1", "demo-lib==1.0")[1:-1] == between[::-1]


def test_releases_are_listed_whichever_python_they_were_built_for(index):
    assert releases.between("compiled", Version("0.0"), Version("4.0")) == list(map(Version, ["1.0", "2.0", "3.0"]))


def test_releases_are_laid_over_the_same_image_and_beside_the_same_packages(index):
    ends = [f"localhost:1/tuning:1+six==1,Demo_Lib[fast]=={release}" for release in ("1.10", "2.1")]
    assert candidates(*ends)[1:-1] == ["localhost:1/tuning:1+six==1,demo-lib[fast]==2.0"]


def test_ends_that_differ_in_several_packages_have_nothing_between(index):
    ends = ["demo-lib==1.0,six==1", "demo-lib==2.1,six==2"]
    assert candidates(*ends) == ends
    with pytest.raises(UsageError, match="one package==version"):
        candidates(*ends, over="releases")


def test_an_index_that_refuses_is_an_error_without_the_password(index, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", f"http://me:hunter2@{index}/private")
    with pytest.raises(RunError, match="401") as raised:
        releases.between("demo-lib", Version("1.0"), Version("2.1"))
    assert "hunter2" not in str(raised.value)


def test_candidates_in_the_wrong_order_are_refused(capsys):
    assert execute(["bisect", "./a", "./c", "--candidates", "./c", "./b", "./a"]) == 2
    assert "from good to bad" in capsys.readouterr().err
