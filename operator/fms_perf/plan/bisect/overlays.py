"""Variants that a bisection makes up, by laying versions of packages over one that it was given."""

import hashlib
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from fms_perf.spec.bisect import Commit
from fms_perf.spec.variant import Variant

_LONGEST_NAME, _MOST_NAMED, _LONGEST_SUBJECT = 400, 3, 200


class Sources(Protocol):
    """Lists what lies between two versions of a package. Either method may raise RunError or UsageError."""

    def releases(self, package: str, good: Version, bad: Version) -> Sequence[Version]:
        """From good to bad, without those two."""

    def commits(self, url: str, good: Version, bad: Version) -> Sequence[Commit]:
        """From the one after the good release to that of the bad release."""


class GitSource(NamedTuple):
    """The parts of git+URL@REVISION#subdirectory=FOLDER."""

    url: str
    revision: str = ""
    fragment: str = ""

    @classmethod
    def parse(cls, text: str) -> GitSource:
        address, mark, fragment = text.removeprefix("git+").partition("#")
        revision = urlsplit(address).path.partition("@")[2]
        return cls(address.removesuffix(f"@{revision}"), revision, mark + fragment)

    @property
    def link(self) -> str:
        """The commit's page on a forge, without any login. A repository on disk has none, and gives its address."""
        parts = urlsplit(self.url)
        if not parts.hostname:
            return f"{self.url}@{self.revision}"
        host = parts.netloc.rpartition("@")[2] if parts.scheme.startswith("http") else parts.hostname
        return f"https://{host}{parts.path.rstrip('/').removesuffix('.git')}/commit/{self.revision}"


def requirements(variant: Variant) -> dict[str, str]:
    return {canonicalize_name(Requirement(text).name): text for text in variant.packages}


def can_pin(name: str, version: str | None) -> bool:
    """Images list what their metadata says, which no installer need accept."""
    named = re.fullmatch("[a-z0-9]([a-z0-9-]*[a-z0-9])?", name)
    return bool(named and re.fullmatch(VERSION_PATTERN, version or "", re.VERBOSE | re.IGNORECASE))


def laid_over(base: Variant, versions: Mapping[str, str]) -> Variant:
    """The base with these versions. Its name lists them, unless they are many."""
    wanted = requirements(base)
    for package, version in sorted(versions.items()):
        wanted[package] = f"{_with_extras(base, package)}=={version}"
    laid = base.model_copy(update={"packages": tuple(wanted.values())})
    name = as_argument(laid) if base.packages else f"{base.name}+{','.join(laid.packages)}"
    if len(name) > _LONGEST_NAME or len(versions) > _MOST_NAMED:
        digest = hashlib.sha256(name.encode()).hexdigest()[:6]
        name = f"{base.name[:_LONGEST_NAME]}+{len(versions)} packages ({digest})"
    return laid.model_copy(update={"name": name})


def as_argument(variant: Variant) -> str:
    return "+".join(filter(None, [variant.image or variant.python, ",".join(variant.packages)]))


def at_commit(base: Variant, package: str, source: GitSource, commit: Commit) -> Variant:
    """The base with the package built from this commit, and named by its hash and subject."""
    requirement = f"{_with_extras(base, package)} @ git+{source.url}@{commit.hash}{source.fragment}"
    name = f"{package}@{commit.hash[:10]} {commit.subject[:_LONGEST_SUBJECT]}".strip()
    packages = requirements(base) | {package: requirement}
    return base.model_copy(update={"name": name, "packages": tuple(packages.values())})


def described(variant: Variant) -> str:
    """Its name, with the link if it is one that `at_commit` made."""
    package, _, rest = variant.name.partition("@")
    source = git_source(variant, package)
    return f"{variant.name} ({source.link})" if source and rest.startswith(source.revision[:10]) else variant.name


def version_of(source: Version | GitSource) -> str:
    return source.revision[:10] if isinstance(source, GitSource) else str(source)


def _with_extras(base: Variant, package: str) -> str:
    extras = Requirement(requirements(base).get(package, package)).extras
    return f"{package}[{','.join(sorted(extras))}]" if extras else package


def changed_package(good: Variant, bad: Variant) -> str | None:
    """The package whose requirement differs, if two variants differ in nothing else."""
    if good.model_dump(exclude={"name", "packages"}) != bad.model_dump(exclude={"name", "packages"}):
        return None
    before, after = requirements(good), requirements(bad)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return changed[0] if len(changed) == 1 else None


def changed_pin(good: Variant, bad: Variant) -> tuple[str, Version, Version] | None:
    """The package and its two versions, if two variants differ in nothing else."""
    package = changed_package(good, bad) or ""
    first, last = (_exact(requirements(side).get(package)) for side in (good, bad))
    return (package, first, last) if first and last else None


def changed_revision(good: Variant, bad: Variant) -> tuple[str, GitSource, GitSource] | None:
    """The package and its two revisions in one repository, if two variants differ in nothing else."""
    package = changed_package(good, bad) or ""
    first, last = (git_source(side, package) for side in (good, bad))
    return (package, first, last) if first and last and first.url == last.url else None


def git_source(variant: Variant, package: str) -> GitSource | None:
    """Where the variant takes the package from, if that is a revision in git."""
    text = requirements(variant).get(package)
    url = (Requirement(text).url or "") if text else ""
    return source if url.startswith("git+") and (source := GitSource.parse(url)).revision else None


def _exact(text: str | None) -> Version | None:
    clauses = Requirement(text).specifier if text else ()
    return next((Version(c.version) for c in clauses if c.operator == "==" and "*" not in c.version), None)


def blamed_by(message: str, versions: Mapping[str, str]) -> list[str]:
    """The one of these that an installer's message names more often than any other, since it may echo them all."""
    named = [(canonicalize_name(name), version) for name, version in re.findall(r"([\w.-]+)==([\w.+!]*\w)", message)]
    most = statistics.multimode(name for name, version in named if versions.get(name) == version)
    return list(most) if len(most) == 1 else []
