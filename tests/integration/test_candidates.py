"""What a bisection searches: version tags in a mock registry, and releases and commits of a real git repository."""

import hashlib
import os
import subprocess

import pytest
from packaging.version import Version

from benchmarks.bisect_simulation import laid, search, spec_of, trial
from fms_perf.cli import options
from fms_perf.engine import candidates
from fms_perf.errors import RunError, UsageError
from fms_perf.plan.bisect import overlays
from tests.lab.servers import serve

SUBJECTS = [f"Change {number}" for number in range(20)]
GUILTY = 13


def listed(*ends, **spec):
    return candidates.with_candidates(options.NO_FLAGS.comparing(list(ends), **spec)).spec


def test_between_two_versions_only_version_tags_count_and_in_version_order(monkeypatch):
    by_date = ["v2.0.0", "v2.10.0", "main-1a2b3c4", "v2.9.0", "on-pr-9f8e", "v2.1.0", "v2.1", "v3.0.0rc1", "v3.0.0"]
    by_date += ["1234567", "v2.0.1", "v1.9.9", "v3.1.0"]

    def digest(name):
        return "sha256:" + hashlib.sha256(name.replace("v2.1.0", "v2.1").encode()).hexdigest()

    def quay(request):
        if "/manifests/" in request.path:
            return 200, b"", {"Docker-Content-Digest": digest(request.path.rpartition("/")[2])}
        tags = [{"name": name, "manifest_digest": digest(name), "start_ts": at} for at, name in enumerate(by_date)]
        return 200, {"tags": tags, "has_additional": False}

    def between(good, bad):
        return [variant.name for variant in listed(good, bad, repository=f"{server.host}/a/b").variants[1:-1]]

    with serve(quay) as server:
        monkeypatch.setenv("FMS_PERF_INSECURE_REGISTRIES", server.host)
        assert between("v2.0.0", "v3.0.0") == ["v2.0.1", "v2.1.0", "v2.9.0", "v2.10.0"]
        assert between("v2.10.0", "v2.0.1") == ["v2.9.0", "v2.1.0"]
        assert between("main-1a2b3c4", "v2.1.0") == ["v2.9.0", "on-pr-9f8e"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Its address, and the hashes of its first-parent commits. Every fifth is a release, and one is a merge."""
    folder, hashes = tmp_path_factory.mktemp("lib"), []

    def git(*arguments):
        command = ["git", "-c", "user.name=a", "-c", "user.email=a@example.invalid", *arguments]
        environment = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
        return subprocess.check_output(command, cwd=folder, env=environment, text=True).strip()

    git("init", "--quiet", "--initial-branch=main")
    tree = git("write-tree")
    for number, subject in enumerate(SUBJECTS):
        parents = [word for parent in hashes[-1:] for word in ("-p", parent)]
        side = ["-p", git("commit-tree", tree, *parents, "-m", "On a branch")] if number == 7 else []
        hashes.append(git("commit-tree", tree, *parents, *side, "-m", subject))
        if number % 5 == 0:
            git("tag", "-a", "-m", "A release", f"v1.{number // 5}.0", hashes[-1])
    git("update-ref", "refs/heads/main", hashes[-1])
    return folder.as_uri(), hashes


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "git-cache"))


def world(hashes, broken=()):
    """The image `bad` has lib 1.3, and release 1.N is commit 5N."""

    def run(launch):
        source = overlays.git_source(launch.variant, "lib")
        version = laid(launch).get("lib") or ("1.3" if launch.variant.image == "bad" else "1.0")
        number = hashes.index(source.revision) if source else 5 * Version(version).minor
        if number in broken:
            return trial(launch, outcome="not-installed")
        return trial(launch, 3 if number >= GUILTY else 1, packages={"lib": f"1.{number // 5}", "six": "1"})

    return run


def test_a_search_of_commits_skips_what_does_not_install_and_names_the_commit(repository):
    url, hashes = repository
    spec = listed(f"lib @ git+{url}@v1.0.0", f"lib @ git+{url}@main")
    assert [variant.name.partition(" ")[2] for variant in spec.variants] == SUBJECTS
    result, _ = search(spec, world(hashes, broken=[10]))
    assert result.document()["first_bad"] == f"lib@{hashes[GUILTY][:10]} Change 13 ({url}@{hashes[GUILTY]})"
    assert result.bisection.pin == [f"lib @ git+{url}@{hashes[GUILTY - 1]}"]
    assert [finding.kind for finding in result.findings] == ["skipped"]


class Sources(candidates.Sources):
    def releases(self, package, good, bad):
        return [version for minor in range(4) if good < (version := Version(f"1.{minor}")) < bad]


def test_a_search_goes_on_from_images_to_the_package_its_release_and_its_commit(repository):
    url, hashes = repository

    def searched(**bisect):
        spec = spec_of("good", "bad", bisect=bisect)
        return search(spec, world(hashes), Sources(spec))[0]

    result = searched(git=url)
    assert [boundary.first_bad for boundary in result.bisection.boundaries[:2]] == ["bad", "lib==1.3"]
    assert hashes[GUILTY] in result.bisection.first_bad
    assert [(cause.kind, cause.package) for cause in result.comparisons[-1].causes] == [("package", "lib")]
    without = searched().bisection
    assert (without.first_bad, without.boundaries[-1].last_good) == ("bad", "lib==1.2")
    assert len(searched(git=url, until="package").bisection.boundaries) == 1
    unreadable = searched(git=f"{url}-missing")
    assert (unreadable.bisection.packages, [f.kind for f in unreadable.findings]) == (["lib"], ["not-listed"])


def test_bad_ends_are_refused_with_the_reason(repository):
    url, _ = repository
    with pytest.raises(UsageError, match="no tag, branch or commit 'v9'"):
        listed(f"lib @ git+{url}@v1.0.0", f"lib @ git+{url}@v9")
    with pytest.raises(UsageError, match="good commit first"):
        listed(f"lib @ git+{url}@main", f"lib @ git+{url}@v1.0.0")
    with pytest.raises(RunError, match="Cannot read the history"):
        listed(f"lib @ git+{url}-missing@a", f"lib @ git+{url}-missing@b")


@pytest.mark.parametrize("url", ["https://me:hunter2@example.invalid/a/b.git", "ssh://git@example.invalid:22/a/b"])
def test_a_commits_link_has_no_login(url):
    source = overlays.GitSource.parse(f"git+{url}@abc#subdirectory=lib")
    assert (source.url, source.link) == (url, "https://example.invalid/a/b/commit/abc")
