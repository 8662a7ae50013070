"""A git repository's history, from a cached clone."""

import functools
import hashlib
import os
import re
import subprocess
from pathlib import Path

from filelock import FileLock
from packaging.version import InvalidVersion, Version

from fms_perf.errors import RunError, UsageError
from fms_perf.redaction import redacted
from fms_perf.spec.bisect import Commit

MAX_COMMITS = 4000
_FORMAT = "--format=%H %ct %s"


def commit(url: str, revision: str) -> Commit:
    """The commit that a tag, branch or hash names."""
    try:
        return _commits(url, "-1", "--end-of-options", f"{revision}^{{commit}}")[0]
    except _GitFailed:
        raise UsageError(f"{redacted(url)} has no tag, branch or commit {revision!r}.") from None


def first_parents(url: str, good: Commit, bad: Commit) -> list[Commit]:
    """The commits that lead to `bad` and are not in `good`, oldest first and ending with `bad`. A merge is one."""
    commits = _commits(url, "--first-parent", "--reverse", f"{good.hash}..{bad.hash}")
    if len(commits) > MAX_COMMITS:
        raise UsageError(f"There are {len(commits):,} commits in that range, over {MAX_COMMITS:,}. Name closer ends.")
    return commits


def release(url: str, version: Version) -> Commit:
    """The commit of a release, by a tag such as v1.2.0, 1.2.0 or name-1.2.0."""
    for tag in sorted(_git("-C", str(_clone(url)), "tag").split(), key=len):
        try:
            if Version(re.sub(r"^\D*", "", tag)) == Version(version.public):
                return commit(url, f"refs/tags/{tag}")
        except InvalidVersion:
            continue
    raise UsageError(f"{redacted(url)} has no tag for version {version}.")


class _GitFailed(RunError):
    pass


def _commits(url: str, *arguments: str) -> list[Commit]:
    lines = _git("-C", str(_clone(url)), "log", _FORMAT, *arguments, "--").split("\n")
    fields = (line.split(" ", 2) for line in lines if line)
    return [Commit(name, subject, float(time)) for name, time, subject in fields]


@functools.cache
def _clone(url: str) -> Path:
    """Fetched by its address each time, so that a password in it is not written to the clone's settings."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fms-perf"
    folder = cache / f"git-{hashlib.sha256(url.encode()).hexdigest()[:16]}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        _git("init", "--quiet", "--bare", str(folder))
        refs = "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"
        try:
            _git("-C", str(folder), "fetch", "--quiet", "--prune", "--no-write-fetch-head", "--", url, *refs)
        except _GitFailed as error:
            raise RunError(f"Cannot read the history of {redacted(url)}: {error}") from None
    return folder


def _git(*arguments: str) -> str:
    settings = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    try:
        done = subprocess.run(["git", *arguments], env=settings, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise RunError("A search of commits needs git, which is not installed.") from None
    if done.returncode:
        raise _GitFailed(redacted(" ".join(done.stderr.split()))[-400:])
    return done.stdout
