"""Kubeconfigs that work for `oc`, against servers on loopback."""

import base64
import json
import socket
import threading
from contextlib import contextmanager, suppress

import pytest

from fms_perf.backends.kube.client import Unreachable, connect
from fms_perf.errors import UsageError
from tests.lab.servers import certificate, refusing, serve

VERSION = {"gitVersion": "v1.34"}


@pytest.fixture
def api(tmp_path, monkeypatch):
    for name in "https_proxy", "http_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with serve(lambda _: (200, VERSION), tls=(authority := certificate(tmp_path))) as server:
        server.authority = str(authority)
        yield server


@pytest.fixture
def version(tmp_path):
    def version(server, **cluster):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": server, **cluster}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return connect(tmp_path / "kubeconfig").request("GET", "/version")

    return version


@contextmanager
def proxy_to(api):
    """Tunnels one connection to that server, whatever it asks for. Gives its address and the request's text."""
    asked = []

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def tunnel():
        with server.accept()[0] as near, socket.create_connection(api.server_address) as far:
            asked.append(near.recv(65536).decode())
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            threading.Thread(target=pump, args=(near, far), daemon=True).start()
            pump(far, near)

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=tunnel, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}", asked


def test_skipping_verification_prints_no_warning(api, version, recwarn):
    assert version(api.url, **{"insecure-skip-tls-verify": True}) == VERSION
    assert not [warning for warning in recwarn if "Unverified" in str(warning.message)]


def test_ssl_cert_file_names_the_authorities(api, version, monkeypatch):
    with pytest.raises(Unreachable, match="certificate verify failed"):
        version(api.url)
    monkeypatch.setenv("SSL_CERT_FILE", api.authority)
    assert version(api.url) == VERSION


def test_the_kubeconfigs_authority_is_the_only_one(api, version, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", api.authority)
    (tmp_path / "other").mkdir()
    with pytest.raises(Unreachable, match="certificate verify failed"):
        version(api.url, **{"certificate-authority": str(certificate(tmp_path / "other"))})


def test_proxy_url_is_used_with_its_password_whatever_no_proxy_says(api, version, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    with proxy_to(api) as (address, asked):
        cluster = {"certificate-authority": api.authority, "proxy-url": f"http://me:p%40ss@{address}"}
        assert version(api.url, **cluster) == VERSION
    assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}" in asked[0]
    assert "Bearer" not in asked[0]


def test_https_proxy_is_used_and_not_http_proxy(api, version, monkeypatch):
    cluster = {"certificate-authority": api.authority, "tls-server-name": "localhost"}
    with proxy_to(api) as (address, asked), refusing() as dead:
        monkeypatch.setenv("HTTPS_PROXY", f"me:pw@{address}")
        monkeypatch.setenv("HTTP_PROXY", f"http://{dead}")
        assert version("https://api.cluster.invalid:6443", **cluster) == VERSION
    assert asked[0].startswith("CONNECT api.cluster.invalid:6443")


def test_no_message_shows_the_proxys_password(api, version):
    with refusing() as dead:
        for url in f"http://me:hunter2@{dead}", f"socks5://me:hunter2@{dead}", "http://me:hunter2@[":
            with pytest.raises((Unreachable, UsageError)) as error:
                version(api.url, **{"proxy-url": url})
            assert "hunter2" not in str(error.value)
