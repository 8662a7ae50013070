"""Variants that a bisection makes up, by laying versions of packages over one that it was given."""

import hashlib
import re
import statistics
from collections.abc import Mapping

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import VERSION_PATTERN, Version

from fms_perf.spec.variant import Variant

_LONGEST_NAME, _MOST_NAMED = 400, 3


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
        extras = sorted(Requirement(wanted[package]).extras) if package in wanted else []
        wanted[package] = f"{package}[{','.join(extras)}]=={version}".replace("[]", "")
    laid = base.model_copy(update={"packages": tuple(wanted.values())})
    name = as_argument(laid) if base.packages else f"{base.name}+{','.join(laid.packages)}"
    if len(name) > _LONGEST_NAME or len(versions) > _MOST_NAMED:
        digest = hashlib.sha256(name.encode()).hexdigest()[:6]
        name = f"{base.name[:_LONGEST_NAME]}+{len(versions)} packages ({digest})"
    return laid.model_copy(update={"name": name})


def as_argument(variant: Variant) -> str:
    return "+".join(filter(None, [variant.image or variant.python, ",".join(variant.packages)]))


def changed_pin(good: Variant, bad: Variant) -> tuple[str, Version, Version] | None:
    """The package and its two versions, if two variants differ in nothing else."""
    if good.model_dump(exclude={"name", "packages"}) != bad.model_dump(exclude={"name", "packages"}):
        return None
    before, after = requirements(good), requirements(bad)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    if len(changed) != 1:
        return None
    first, last = (_exact(side.get(changed[0])) for side in (before, after))
    return (changed[0], first, last) if first and last else None


def _exact(text: str | None) -> Version | None:
    clauses = Requirement(text).specifier if text else ()
    return next((Version(c.version) for c in clauses if c.operator == "==" and "*" not in c.version), None)


def blamed_by(message: str, versions: Mapping[str, str]) -> list[str]:
    """The one of these that an installer's message names more often than any other, since it may echo them all."""
    named = [(canonicalize_name(name), version) for name, version in re.findall(r"([\w.-]+)==([\w.+!]*\w)", message)]
    most = statistics.multimode(name for name, version in named if versions.get(name) == version)
    return list(most) if len(most) == 1 else []
