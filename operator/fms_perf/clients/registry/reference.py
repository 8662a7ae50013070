"""The parts of an image reference, by Docker's rules."""

import re
from dataclasses import dataclass

from fms_perf.errors import UsageError

DOCKER_HUB = "docker.io"
DOCKER_HUB_NAMES = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
TAG = r"\w[\w.-]{0,127}"
DIGEST = r"sha256:[0-9a-f]{64}"

_PART = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*"
_LABEL = r"[A-Za-z0-9][A-Za-z0-9-]{0,62}"
_HOST = rf"(?=[^/]*[.:]|localhost/){_LABEL}(?:\.{_LABEL})*(?::\d{{1,5}})?"
_REFERENCE = re.compile(
    rf"(?P<repository>(?:(?P<host>{_HOST})/)?(?P<path>{_PART}(?:/{_PART})*))"
    rf"(?::(?P<tag>{TAG}))?(?:@(?P<digest>{DIGEST}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    repository: str
    """As it was written, without the tag or digest."""
    host: str
    path: str
    tag: str | None
    digest: str | None


def parse(text: str) -> Reference:
    parts = _REFERENCE.fullmatch(text)
    if not parts:
        raise UsageError(f"{text!r} is not an image reference such as registry/repo:tag.")
    host, path = (parts["host"] or DOCKER_HUB).lower(), parts["path"]
    if host in DOCKER_HUB_NAMES:
        host, path = DOCKER_HUB, path if "/" in path else f"library/{path}"
    return Reference(parts["repository"], host, path, parts["tag"], parts["digest"])
