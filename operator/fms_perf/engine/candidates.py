"""What lies between the ends of a bisection: an image's tags, a package's releases or a repository's commits."""

import logging
import os
import re
from collections.abc import Sequence
from typing import Literal

from packaging.version import InvalidVersion, Version

from fms_perf.clients import git, registry, releases
from fms_perf.errors import RunError, UsageError
from fms_perf.plan.bisect import overlays
from fms_perf.spec import files
from fms_perf.spec.benchmark import Benchmark, Spec
from fms_perf.spec.bisect import Commit
from fms_perf.spec.variant import Variant

log = logging.getLogger(__name__)

Over = Literal["auto", "tags", "releases", "packages"]


def with_candidates(benchmark: Benchmark, over: Over = "auto") -> Benchmark:
    """The bisection between the two variants of a Benchmark, with the tags, releases or commits between them."""
    spec = benchmark.spec
    good, bad = spec.variants
    variants = _commits(good, bad) if over == "auto" else None
    if over in ("auto", "releases"):
        variants = variants or _releases(spec, good, bad)
    if over in ("auto", "tags"):
        variants = variants or _tags(spec, good, bad)
    if not variants and over in ("tags", "releases"):
        needs = "two images of one repository" if over == "tags" else "ends that differ in one package==version"
        raise UsageError(f"--over {over} needs {needs}, not {good.name} and {bad.name}.")
    document = benchmark.document()
    written = [variant.model_dump(mode="json", exclude_defaults=True) for variant in variants or (good, bad)]
    document["spec"] = {"bisect": {}} | document["spec"] | {"variants": written}
    return files.validate(document, "")


class Sources:
    """The package index and git, for a search that goes on from a package. Each question is asked once."""

    def __init__(self, spec: Spec) -> None:
        self._environment = {**os.environ, **spec.workload.env}
        self._releases: dict[tuple[str, Version, Version], list[Version]] = {}
        self._commits: dict[tuple[str, Version, Version], list[Commit]] = {}

    def releases(self, package: str, good: Version, bad: Version) -> list[Version]:
        if (key := (package, good, bad)) not in self._releases:
            self._releases[key] = releases.between(package, good, bad, self._environment)
        return self._releases[key]

    def commits(self, url: str, good: Version, bad: Version) -> list[Commit]:
        if (key := (url, good, bad)) not in self._commits:
            self._commits[key] = git.first_parents(url, git.release(url, good), git.release(url, bad))
        return self._commits[key]


def _commits(good: Variant, bad: Variant) -> list[Variant] | None:
    """The ends too become commits, so that a branch which moves does not change the search."""
    if not (change := overlays.changed_revision(good, bad)):
        return None
    package, first, last = change
    start = git.commit(first.url, first.revision)
    commits = git.first_parents(first.url, start, git.commit(first.url, last.revision))
    if not commits:
        raise UsageError(f"{last.revision} does not come after {first.revision}. Name the older, good commit first.")
    return [overlays.at_commit(good, package, first, commit) for commit in (start, *commits)]


def _releases(spec: Spec, good: Variant, bad: Variant) -> list[Variant] | None:
    if not (change := overlays.changed_pin(good, bad)):
        return None
    package, first, last = change
    between = Sources(spec).releases(package, first, last)
    return [good, *(overlays.laid_over(good, {package: str(release)}) for release in between), bad]


def _tags(spec: Spec, good: Variant, bad: Variant) -> list[Variant] | None:
    if not good.image or not bad.image or good.packages != bad.packages:
        return None
    first, last = (registry.parse(str(spec.image_of(end))) for end in (good, bad))
    if first == last or (first.host, first.path) != (last.host, last.path):
        return None
    try:
        tags = registry.tags(first.repository)
        digests = [registry.pin(str(spec.image_of(end))).rpartition("@")[2] for end in (good, bad)]
    except registry.Unreachable as error:
        raise RunError(f"{error} Name the tags with --candidates, or search --over packages.") from None
    oldest, newest = _version(first.tag), _version(last.tag)
    names = _by_version(tags, digests, oldest, newest) if oldest and newest else _by_date(tags, digests)
    if names is None:
        return None
    prefix = "" if good.image == first.tag else f"{first.repository}:"
    overlay = f"+{','.join(good.packages)}" if good.packages else ""
    between = [good.model_copy(update={"name": prefix + name + overlay, "image": prefix + name}) for name in names]
    return [good, *between, bad]


def _by_version(tags: Sequence[registry.Tag], ends: Sequence[str], good: Version, bad: Version) -> list[str]:
    """Between two versions only version tags count: a repository also holds builds of branches, and a fix to an
    old release is tagged after newer ones. Pre-releases count only if an end is one."""
    low, high = sorted((good, bad))
    with_prereleases = good.is_prerelease or bad.is_prerelease
    images: dict[str, tuple[Version, str]] = {}
    # Of an image's tags, v2.1.3 says more than v2.1, which moves with each fix.
    for tag in sorted(tags, key=lambda tag: (tag.name.count("."), tag.name)):
        version = _version(tag.name)
        if version and tag.digest not in ends and (with_prereleases or not version.is_prerelease):
            images[tag.digest] = version, tag.name
    return [name for version, name in sorted(images.values(), reverse=bad < good) if low < version < high]


def _by_date(tags: Sequence[registry.Tag], ends: Sequence[str]) -> list[str] | None:
    """None if an end has no tag, and so no place among the others."""
    images: dict[str, registry.Tag] = {}
    for tag in sorted(tags, key=lambda tag: (tag.time, _natural(tag.name))):
        images.setdefault(tag.digest, tag)  # an image with several tags is one candidate, at its earliest
    if not all(end in images for end in ends):
        return None
    start, stop = map(list(images).index, ends)
    span = list(images.values())[min(start, stop) : max(start, stop) + 1][:: 1 if start < stop else -1]
    if len(images) > 2 and len({tag.time for tag in span}) < len(span):
        log.warning("Tags of the same date are taken in the order of their names; --candidates gives yours.")
    return [tag.name for tag in span[1:-1]]


def _version(tag: str | None) -> Version | None:
    """A dot tells a version from a build number or a short hash of digits."""
    try:
        return Version(tag) if tag and "." in tag else None
    except InvalidVersion:
        return None


def _natural(name: str) -> str:
    """A sort key by which v9 comes before v10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)
