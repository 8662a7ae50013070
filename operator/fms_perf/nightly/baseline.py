"""The accepted baseline. Only a person moves it, so that small steps add up instead of becoming the new normal."""

from pathlib import Path

from fms_perf import store
from fms_perf.clients import registry
from fms_perf.errors import RunError, UsageError
from fms_perf.trial import Record

_FILE = "baseline.json"


class Image(Record):
    name: str
    """The tag and the start of the digest."""
    reference: str
    """By digest."""


class Baseline(Record):
    image: Image
    configured: str | None = None
    """What --baseline said on the last night. None if no night has seen this record."""


def is_pattern(reference: str) -> bool:
    return any(wildcard in reference for wildcard in "*?[")


def resolve(reference: str) -> Image:
    """What a tag means now. With wildcards, the newest tag that matches."""
    reference = _newest(reference) if is_pattern(reference) else reference
    pinned = registry.pin(reference)
    return Image(name=f"{registry.parse(reference).tag or 'image'}@{pinned.rpartition(':')[2][:12]}", reference=pinned)


def _newest(reference: str) -> str:
    repository, _, pattern = reference.rpartition(":")
    if not repository or is_pattern(repository) or "/" in pattern:  # the colon may be a port's
        raise UsageError(f"{reference}: only the tag may hold wildcards.")
    if not (tags := registry.tags(repository, pattern)):
        raise UsageError(f"No tag of {repository} matches {pattern}.")
    last = tags[-1]
    if tied := [tag for tag in tags if tag.time == last.time and tag.digest != last.digest]:
        raise UsageError(
            f"The registry gives {tied[-1].name} and {last.name} the same date. Watch a moving tag instead."
        )
    return f"{repository}:{last.name}"


def stored(folder: Path) -> Baseline | None:
    return store.read(folder / _FILE, Baseline)


def current(folder: Path, configured: str | None, candidate: Image) -> Image:
    """The accepted image. A --baseline that is new is pinned now; with none at all, the first candidate is accepted."""
    before = stored(folder)
    if before is None and (folder / _FILE).exists():
        again = f"`fms-perf accept IMAGE --name {folder.name}`"
        raise RunError(f"{folder / _FILE} is damaged. Name the baseline again with {again}.")
    if configured and (before is None or before.configured not in (None, configured)):
        image = resolve(configured)
    else:
        image = before.image if before else candidate
    if (baseline := Baseline(image=image, configured=configured or "")) != before:
        _keep(folder, baseline)
    return image


def accept(folder: Path, image: Image) -> None:
    before = stored(folder)
    _keep(folder, Baseline(image=image, configured=before.configured if before else None))


def _keep(folder: Path, baseline: Baseline) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    store.write(folder / _FILE, baseline.model_dump_json(indent=2))
