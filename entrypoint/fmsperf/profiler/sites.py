"""From call stacks to the lines that are blamed for them, for time and memory alike."""

from __future__ import annotations

import functools
import linecache
import re
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath
from types import FrameType
from typing import Any, NamedTuple

from fmsperf.channel import ROOT

Frame = tuple[str, str, int]
"""A file's path, a function and a line."""
Stack = tuple[Frame, ...]
"""The innermost frame first."""
Tally = dict[Stack, float]
"""Seconds or bytes."""

MAX_SITES, MAX_CALLERS, MAX_TEXT = 600, 40, 160
_PLUMBING = ("<", "torch/", "numpy/", "multiprocess/", "dill/")
# Matched against `file:function`, from the outermost frame inwards. The first match names the phase.
_PHASES = {
    "data preparation": r"datasets/(arrow_dataset|dataset_dict)\.py:(\w+\.)?(map|filter)$",
    "data loading": r"torch(/utils/)?data/|/data_loader\.py|[:.](get_batch_samples|_prepare_inputs)$|:.*[Cc]ollat",
    "backward": r"[:.]backward$",
    "optimizer": r"torch/optim/|/optimizer\.py|[:.](clip_grad_\w+|zero_grad|optimizer_step)$|Optimizer\w*\.step$",
    "forward": r"[:.](compute_loss|forward)$",
}


class File(NamedTuple):
    name: str
    """Relative to its import root, so that it is the same in both images."""
    ours: bool
    standard: bool
    plumbing: bool
    """Ours, torch, NumPy or the standard library: what it costs belongs to the line that called it."""


class Site(NamedTuple):
    frames: Stack
    """Those that are not plumbing."""
    inside: str | None
    """The function of the plumbing that was running."""
    phase: str


def stack_of(frame: FrameType | None) -> Stack:
    frames = []
    while frame is not None:
        code = frame.f_code
        name = getattr(code, "co_qualname", code.co_name)
        frames.append((code.co_filename, name, frame.f_lineno or code.co_firstlineno))
        frame = frame.f_back
    return tuple(frames)


@functools.cache
def file_of(filename: str) -> File:
    path = PurePath(filename)
    roots = [PurePath(root) for root in sys.path if root and path.is_relative_to(root)]
    name = path.relative_to(max(roots, key=lambda root: len(root.parts))).as_posix() if roots else path.name
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    standard = path.is_relative_to(sysconfig.get_path("stdlib")) and not installed
    ours = path.is_relative_to(ROOT)
    generated = any(part.startswith("torchinductor_") for part in path.parts)
    return File(name[-MAX_TEXT:], ours, standard, ours or standard or generated or name.startswith(_PLUMBING))


def own_frames(stack: Stack) -> Stack:
    return tuple(frame for frame in stack if not file_of(frame[0]).plumbing)


def phase_of(stack: Stack) -> str:
    # Lightning runs the forward and backward passes in a closure, inside the optimizer's step.
    stack = stack[: next((n for n, (_, function, _) in enumerate(stack) if function.endswith("closure")), None)]
    return next(filter(None, (_phase(path, function) for path, function, _ in reversed(stack))), "other")


@functools.cache
def _phase(path: str, function: str) -> str | None:
    name = f"{file_of(path).name}:{function}"
    return next((phase for phase, marks in _PHASES.items() if re.search(marks, name)), None)


def summed(*tallies: Mapping[Stack, float]) -> Tally:
    total: Tally = defaultdict(float)
    for tally in tallies:
        for stack, amount in tally.items():
            total[stack] += amount
    return total


def _is_our_work(stack: Stack) -> bool:
    files = (file_of(path) for path, _, _ in stack)
    return next(file.ours for file in files if not file.standard)


def sites_of(tally: Mapping[Stack, float], phase: str | None = None) -> dict[Site, float]:
    """Without what our own code cost."""
    sites: dict[Site, float] = defaultdict(float)
    for stack, amount in tally.items():
        if (frames := own_frames(stack)) and not _is_our_work(stack):
            leaf = file_of(stack[0][0])
            inside = f"{leaf.name}:{stack[0][1]}" if leaf.plumbing and stack[0][1] else None
            sites[Site(tuple(dict.fromkeys(frames))[:MAX_CALLERS], inside, phase or phase_of(stack))] += amount
    return sites


class Listing:
    """Writes sites for a record, in which they name their frames by position in one shared list."""

    def __init__(self) -> None:
        self._positions: dict[Frame, int] = {}

    def rows(self, sites: Mapping[Site, float], per: float = 1) -> list[dict[str, Any]]:
        return [
            {
                "stack": [self._positions.setdefault(frame, len(self._positions)) for frame in site.frames],
                "inside": site.inside,
                "phase": site.phase,
                "amount": round(amount / per, 7),
            }
            for site, amount in _fewer(sites).items()
        ]

    def frames(self) -> list[tuple[str, str, int, str]]:
        return [
            (file_of(path).name, function[-MAX_TEXT:], line, linecache.getline(path, line).strip()[:MAX_TEXT])
            for path, function, line in self._positions
        ]


def _fewer(sites: Mapping[Site, float]) -> dict[Site, float]:
    """At most MAX_SITES. A light one is added to its caller, so that a cost spread over many is not lost."""
    kept = {site: amount for site, amount in sites.items() if amount}
    least = sum(map(abs, kept.values())) / MAX_SITES / 16
    while len(kept) > MAX_SITES:
        for depth in range(MAX_CALLERS, 0, -1):
            for site in [site for site in kept if len(site.frames) == depth and abs(kept[site]) < least]:
                amount = kept.pop(site)
                if depth > 1:
                    caller = Site(site.frames[1:], None, site.phase)
                    kept[caller] = kept.get(caller, 0) + amount
        least *= 2
    return kept
