"""What a tag means now, and a repository's tags in order of time."""

import hashlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urljoin

import requests

from fms_perf.clients import web
from fms_perf.clients.registry.client import Repository
from fms_perf.clients.registry.reference import DIGEST, TAG, parse
from fms_perf.errors import UsageError

MAX_PAGES = 1000
MAX_LOOK_UPS = 5000
"""Tags whose images are opened one by one for their dates."""
_ATTACHMENT = re.compile(r"sha256-[0-9a-f]{64}(\..+)?")  # signatures, SBOMs and sources


@dataclass(frozen=True)
class Tag:
    name: str
    digest: str
    time: float
    """In seconds since the epoch: when Quay's tag was set, or else when the image was built. 0 if it does not say."""


def pin(reference: str) -> str:
    """The reference as repository@digest. One that has a digest already is taken at its word, with no request."""
    image = parse(reference)
    if image.digest:
        return f"{image.repository}@{image.digest}"
    tag = image.tag or "latest"
    with Repository(image) as repository:
        answer = repository.ask(f"manifests/{tag}", "HEAD")  # Docker Hub counts only a GET as a pull
        digest = answer.headers.get("Docker-Content-Digest", "")
        if answer.status_code != 200 or not re.fullmatch(DIGEST, digest):
            answer = repository.ask(f"manifests/{tag}")
            if _is_missing(answer):
                raise UsageError(f"The registry has no image {image.repository}:{tag}. Check the tag and --repository.")
            if "schemaVersion" not in repository.document(answer):
                raise repository.unreachable("it does not answer like a registry")
            digest = _digest(answer)
    return f"{image.repository}@{digest}"


def tags(repository: str, pattern: str = "*") -> list[Tag]:
    """The image tags that match a shell pattern, oldest first. Several can share a digest."""
    with Repository(parse(repository)) as source:
        try:
            listed = _from_quay(source)
            if listed is None:
                listed = _from_images(source, [name for name in _names(source) if _is_wanted(name, pattern)])
            listed = [tag for tag in listed if _is_wanted(tag.name, pattern) and re.fullmatch(DIGEST, tag.digest)]
        except KeyError, TypeError, ValueError, AttributeError:
            raise source.unreachable("its list of tags is not in a form that we know") from None
    return sorted(listed, key=lambda tag: (tag.time, tag.name))


def check(repository: str) -> None:
    """Raises unless the repository exists and may be read."""
    with Repository(parse(repository)) as source:
        _listing(source, source.ask("tags/list?n=1"))


def _listing(source: Repository, answer: requests.Response) -> dict[str, Any]:
    if _is_missing(answer):
        raise UsageError(f"The registry has no repository {source.image.repository}. Check --repository.")
    return source.document(answer)


def _is_wanted(name: str, pattern: str) -> bool:
    return bool(re.fullmatch(TAG, name, re.ASCII)) and not _ATTACHMENT.fullmatch(name) and fnmatchcase(name, pattern)


def _is_missing(answer: requests.Response) -> bool:
    """A proxy's or a web server's 404 proves nothing."""
    return answer.status_code == 404 and "errors" in (web.json_object(answer) or {})


def _digest(manifest: requests.Response) -> str:
    return "sha256:" + hashlib.sha256(manifest.content).hexdigest()


def _from_quay(source: Repository) -> list[Tag] | None:
    """None for another registry, and for a private repository: this API takes no registry login."""
    by_name: dict[str, Tag] = {}
    for page in range(1, MAX_PAGES + 1):
        path = f"/api/v1/repository/{source.image.path}/tag/?onlyActiveTags=true&limit=100&page={page}"
        answer = source.ask(path, anonymous=True)
        if page == 1 and "has_additional" not in (web.json_object(answer) or {}):
            return None
        listing = source.document(answer)
        for entry in listing["tags"]:
            by_name.setdefault(entry["name"], Tag(entry["name"], entry["manifest_digest"], float(entry["start_ts"])))
        if not listing["has_additional"]:
            return list(by_name.values())
    raise source.unreachable(f"its list of tags has over {MAX_PAGES} pages")


def _names(source: Repository) -> list[str]:
    names: list[str] = []
    path = "tags/list"
    for _ in range(MAX_PAGES):
        answer = source.ask(path)
        names += _listing(source, answer)["tags"] or []
        if "next" not in answer.links:
            return list(dict.fromkeys(names))
        path = urljoin(answer.url, answer.links["next"]["url"])
    raise source.unreachable(f"its list of tags has over {MAX_PAGES} pages")


def _from_images(source: Repository, names: list[str]) -> list[Tag]:
    if len(names) > MAX_LOOK_UPS:
        raise UsageError(
            f"{source.image.repository} has {len(names):,} tags, and this registry gives a date only for one at a "
            f"time. The limit is {MAX_LOOK_UPS:,}: name the tags to use."
        )
    with ThreadPoolExecutor(8) as pool:
        return [tag for tag in pool.map(_open, itertools.repeat(source), names) if tag]


def _open(source: Repository, name: str) -> Tag | None:
    """None for a tag that has just been deleted, or that is not a container image."""
    answer = source.ask(f"manifests/{name}")
    if _is_missing(answer):
        return None
    manifest = source.document(answer)
    if "manifests" in manifest:
        linux = [entry for entry in manifest["manifests"] if entry.get("platform", {}).get("os", "linux") == "linux"]
        if not linux:
            return None
        chosen = max(linux, key=lambda entry: entry.get("platform", {}).get("architecture") == "amd64")
        manifest = source.document(source.ask(f"manifests/{chosen['digest']}"))
    if ".image." not in manifest.get("config", {}).get("mediaType", ""):
        return None
    created = source.document(source.ask(f"blobs/{manifest['config']['digest']}")).get("created")
    return Tag(name, _digest(answer), max(0.0, datetime.fromisoformat(created).timestamp()) if created else 0.0)
