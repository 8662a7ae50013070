"""The registry client against mock registries. tests/cluster/test_lab_registry.py uses a real one."""

import base64
import hashlib
import json
import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fms_perf.clients import registry
from fms_perf.clients.registry import client
from fms_perf.errors import UsageError
from tests.lab.servers import certificate, refusing, serve

DIGEST = "sha256:" + "a" * 64
MISSING = 404, {"errors": [{"code": "MANIFEST_UNKNOWN"}]}
FOUND = 200, b"", {"Docker-Content-Digest": DIGEST}
LOGIN = base64.b64encode(b"me:s3:cret").decode()


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture(autouse=True)
def logins(tmp_path, monkeypatch, tls):
    """Writes Docker's config, in a home of the test's own."""
    for name in "REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "DOCKER_CONFIG":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tls))
    (tmp_path / ".docker").mkdir()
    return lambda **config: (tmp_path / ".docker" / "config.json").write_text(json.dumps(config))


def behind(realm, answer=lambda request: FOUND):
    challenge = {"WWW-Authenticate": f'Bearer realm="{realm}",service="a,b"'}
    return lambda request: answer(request) if request.headers["Authorization"] == "Bearer t" else (401, {}, challenge)


@pytest.mark.parametrize(
    ("text", "host", "path", "tag"),
    [
        ("python:3", "docker.io", "library/python", "3"),
        ("team/image", "docker.io", "team/image", None),
        ("localhost/image:1", "localhost", "image", "1"),
        ("Quay.io:443/a/b/c:v2.8.2", "quay.io:443", "a/b/c", "v2.8.2"),
    ],
)
def test_references_follow_dockers_rules(text, host, path, tag):
    image = registry.parse(text)
    assert (image.host, image.path, image.tag) == (host, path, tag)


@given(st.text("ab.:/@-_?#%\n1", max_size=14))
def test_a_reference_cannot_reach_outside_its_repository(text):
    try:
        image = registry.parse(text)
    except UsageError:
        return
    assert all(part[0].isalnum() for part in image.path.split("/"))
    assert not set("?#%@\n") & set(f"{image.host}{image.path}{image.tag}")


def test_a_host_that_cannot_exist_is_a_usage_error():
    with pytest.raises(UsageError, match="not an image reference"):
        registry.pin("quay..invalid/a/b:1")


def test_a_digest_is_not_looked_up():
    with serve(lambda request: MISSING) as server:
        assert registry.pin(f"{server.host}/a/b:1@{DIGEST}") == f"{server.host}/a/b@{DIGEST}"
    assert server.asked == []


def test_without_the_header_the_digest_is_that_of_the_manifest(tls):
    manifest = b'{"schemaVersion":  2}'
    with serve(lambda request: (200, manifest), tls) as server:
        assert registry.pin(f"{server.host}/a/b:1").endswith(hashlib.sha256(manifest).hexdigest())
    assert server.asked[0].headers["Accept"].count("application/vnd.") == 4


@pytest.mark.parametrize(
    ("answer", "error", "message"),
    [
        (MISSING, UsageError, "has no image .*/a/b:1"),
        ((404, b"<html>"), registry.Unreachable, "HTTP 404"),
        ((200, b"<html>Sign in"), registry.Unreachable, "does not answer like a registry"),
        ((403, {}), registry.Unreachable, "podman login"),
    ],
)
def test_only_a_registrys_own_404_means_that_a_tag_is_missing(answer, error, message):
    with serve(lambda request: answer) as server, pytest.raises(error, match=message):
        registry.pin(f"{server.host}/a/b:1")


def test_a_dead_slow_or_untrusted_registry_is_unreachable(monkeypatch, tmp_path, tls):
    with refusing() as host, pytest.raises(registry.Unreachable, match="Connection refused"):
        registry.pin(f"{host}/a/b:1")
    with serve(lambda request: FOUND, certificate(tmp_path)) as server:
        with pytest.raises(registry.Unreachable, match=r"not trusted.*REQUESTS_CA_BUNDLE"):
            registry.pin(f"{server.host}/a/b:1")
        assert server.asked == []
    monkeypatch.setattr(client, "TIMEOUT", (5, 0.1))
    with (
        serve(lambda request: time.sleep(3) or FOUND, tls) as server,
        pytest.raises(registry.Unreachable, match="in time"),
    ):
        registry.pin(f"{server.host}/a/b:1")


def test_the_most_specific_login_buys_a_token(tls, logins):
    with serve(lambda request: (200, {"token": "t"}), tls) as realm, serve(behind(realm.url), tls) as server:
        other = {"auth": base64.b64encode(b"x:y").decode()}
        logins(auths={server.host: other, f"{server.host}/a": {"auth": LOGIN}, f"{server.host}/a/bb": other})
        assert registry.pin(f"{server.host}/a/b:1") == f"{server.host}/a/b@{DIGEST}"
    (asked,) = realm.asked
    assert asked.query == {"service": "a,b", "scope": "repository:a/b:pull"}
    assert asked.headers["Authorization"] == f"Basic {LOGIN}"


def test_a_credential_helper_is_asked_and_basic_challenges_are_met(tls, logins, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\necho '{"Username": "me", "Secret": "s3:cret"}'\n""")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    challenge = 401, {}, {"WWW-Authenticate": 'Basic realm="x"'}
    with serve(
        lambda request: FOUND if request.headers["Authorization"] == f"Basic {LOGIN}" else challenge, tls
    ) as server:
        logins(auths={f"https://{server.host}/v1/": {}}, credsStore="test")
        assert registry.pin(f"{server.host}/a/b:1").endswith(DIGEST)


@pytest.mark.parametrize("entry", [{"auth": LOGIN}, {"identitytoken": "old"}, {"auth": "damaged"}])
def test_a_bad_login_does_not_hide_a_public_image(tls, logins, entry):
    def anonymous_only(request):
        return (401, {}) if request.headers["Authorization"] or request.method == "POST" else (200, {"token": "t"})

    with serve(anonymous_only, tls) as realm, serve(behind(realm.url), tls) as server:
        logins(auths={server.host: entry})
        assert registry.pin(f"{server.host}/a/b:1").endswith(DIGEST)


@pytest.mark.parametrize("way", ["plain realm", "redirect", "next page"])
def test_credentials_stay_with_their_registry(tls, logins, way):
    challenge = 401, {}, {"WWW-Authenticate": 'Basic realm="x"'}
    with (
        serve(lambda request: challenge, None if way == "plain realm" else tls) as other,
        serve(lambda request: (200, {"token": "t"}), tls) as realm,
    ):
        onward = {
            "plain realm": behind(other.url),
            "redirect": behind(realm.url, lambda request: (307, b"", {"Location": other.url})),
            "next page": behind(
                realm.url, lambda request: (200, {"tags": []}, {"Link": f'<{other.url}/>; rel="next"'})
            ),
        }
        with serve(onward[way], tls) as server, pytest.raises(registry.Unreachable):
            logins(auths={server.host: {"auth": LOGIN}})
            registry.tags(f"{server.host}/a/b")
    assert [request.headers["Authorization"] for request in other.asked] == [None] * (way == "redirect")


def test_quay_gives_the_order_without_opening_images():
    def quay(request):
        assert (request.path, request.query["onlyActiveTags"]) == ("/api/v1/repository/a/b/tag/", "true")
        page = {"1": {"0new": 30, f"sha256-{'b' * 64}.sig": 25}, "2": {"fmid": 20, "aold": 10}}[request.query["page"]]
        tags = [{"name": name, "manifest_digest": DIGEST, "start_ts": at} for name, at in page.items()]
        return 200, {"tags": tags, "has_additional": request.query["page"] == "1"}

    with serve(quay) as server:
        assert [(tag.name, tag.time) for tag in registry.tags(f"{server.host}/a/b")] == [
            ("aold", 10),
            ("fmid", 20),
            ("0new", 30),
        ]


def test_elsewhere_pages_are_followed_and_each_image_tells_its_date():
    def image(config, kind="application/vnd.oci.image.config.v1+json"):
        return 200, {"config": {"digest": config, "mediaType": kind}}

    platforms = {"attestation": ("unknown", "unknown"), "arm": ("linux", "arm64"), "amd": ("linux", "amd64")}
    index = {"manifests": [{"digest": d, "platform": {"os": o, "architecture": a}} for d, (o, a) in platforms.items()]}
    paths = {
        "tags/list": (200, {"tags": ["chart", "gone", "index"]}, {"Link": '</v2/a/tags/more?last=index>; rel="next"'}),
        "tags/more": (200, {"tags": ["plain", "undated"]}),
        "manifests/chart": image("none", "application/vnd.cncf.helm.config.v1+json"),
        "manifests/index": (200, index),
        "manifests/amd": image("later"),
        "manifests/plain": image("earlier"),
        "manifests/undated": image("undated"),
        "blobs/later": (200, {"created": "1970-01-01T00:01:00.500000000Z"}),
        "blobs/earlier": (200, {"created": "1970-01-01T01:00:30+01:00"}),
        "blobs/undated": (200, {"created": "0001-01-01T00:00:00Z"}),
    }
    with serve(lambda request: paths.get(request.path.removeprefix("/v2/a/"), MISSING)) as server:
        tags = registry.tags(f"{server.host}/a")
        assert [tag.name for tag in registry.tags(f"{server.host}/a", "p*")] == ["plain"]
    assert [(tag.name, tag.time) for tag in tags] == [("undated", 0), ("plain", 30), ("index", 60.5)]
    assert tags[-1].digest.endswith(hashlib.sha256(json.dumps(index).encode()).hexdigest())
