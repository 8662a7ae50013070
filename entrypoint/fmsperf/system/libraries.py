"""Shared libraries that come in wheels, such as NCCL, cuDNN and cuBLAS: making an overlay's load, and naming those
that did.

torch finds them through an RPATH such as `$ORIGIN/../../nvidia/nccl/lib`, which goes before every variable and leads
to the copy beside the image's torch. The loader does not follow links to work out `$ORIGIN`, so a tree of links in
which torch stands beside the overlay's libraries loads as the image would after `pip install`. Preloading would also
map what torch loads late or never, and count that against one side's memory and start-up.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fmsperf.protocol import Variable

# A line of a wheel's RECORD, such as nvidia/nccl/lib/libnccl.so.2 or torch/lib/libc10.so.
_IN_RECORD = re.compile(r"^((?:[\w-]+/){1,2}lib/[^/,\n]+\.so(?:\.\d+)*),", re.MULTILINE)
_SHARED = re.compile(r".+\.so(\.\d+)*")
# Those that do a step's arithmetic or communication.
_OF_INTEREST = re.compile(
    r"(lib(?:[nr]ccl(?:-net\w*)?|cudnn|cublas(?:Lt)?|cudart|cufft|cusolver|cusparse(?:Lt)?|nvrtc|nvshmem_host"
    r"|amdhip64|rocblas|hipblaslt|MIOpen|fabric|ibverbs))\.so(?:\.\d+)*"
)


class Library(NamedTuple):
    site: Path
    """The entry of the import path that holds it."""
    file: Path
    """Relative to the site."""
    package: str
    version: str


def search_paths(scratch: Path) -> dict[str, list[str]]:
    """What must go first on each variable for a child of this process to load the overlay's libraries."""
    laid = _of_overlay()
    if not laid:
        return {}
    # For whatever has no RPATH. An overlay's torch finds its own libraries.
    folders = dict.fromkeys(str(each.site / each.file.parent) for each in laid if each.package != "torch")
    paths = {"LD_LIBRARY_PATH": list(folders)}
    everywhere = list(
        _in_wheels([os.environ[Variable.OVERLAY], *os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path])
    )
    in_image = {each.file.parts[0] for each in everywhere if each.site != laid[0].site}
    if any(each.file.parts[0] in in_image for each in laid):
        first_site = {each.package: each.site for each in reversed(everywhere)}
        _link([each for each in everywhere if each.site == first_site[each.package]], scratch / "libraries")
        paths["PYTHONPATH"] = [str(scratch / "libraries")]
    return paths


def loaded() -> dict[str, Path]:
    """The files of interest that this process has mapped, by a name such as `libnccl`."""
    return dict(reversed(_mapped()))


def versions() -> dict[str, str]:
    """For each of those, its wheel and version, or else its file's name, which holds the version."""
    files = loaded()
    if not files:
        return {}
    wheels = {(each.site / each.file).resolve(): f"{each.package} {each.version}" for each in _in_wheels(sys.path)}
    return {name: wheels.get(file, file.name) for name, file in sorted(files.items())}


def passed_over() -> list[Path]:
    """Files that this process has mapped in place of the overlay's, even if that is for another CUDA."""
    mapped = _mapped()
    laid = {(each.site / each.file).resolve(): each.file.name.partition(".")[0] for each in _of_overlay()}
    unused = set(laid.values()) - {name for name, file in mapped if file in laid}
    return [file for name, file in mapped if name in unused]


def _of_overlay() -> list[Library]:
    return list(_in_wheels([os.environ.get(Variable.OVERLAY, "")]))


def _mapped() -> list[tuple[str, Path]]:
    lines = []
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    files = dict.fromkeys(Path(line.split(maxsplit=5)[-1]) for line in lines if ".so" in line)
    return [(match[1], file) for file in files if (match := _OF_INTEREST.fullmatch(file.name))]


def _in_wheels(path: Iterable[str]) -> Iterator[Library]:
    for site in dict.fromkeys(Path(entry).absolute() for entry in path if entry):
        for record in sorted(site.glob("*.dist-info/RECORD")):
            package, _, version = record.parent.stem.partition("-")
            with suppress(OSError):
                for file in _IN_RECORD.findall(record.read_text("utf-8", "replace")):
                    yield Library(site, Path(file), package.lower().replace("_", "-"), version)


def _link(libraries: list[Library], tree: Path) -> None:
    """The packages of these libraries, side by side. Folders on the way to a library are real, so that `..` stays in
    the tree."""
    folders = dict.fromkeys((each.site, folder) for each in libraries for folder in list(each.file.parents)[:-1])
    for _, folder in folders:
        (tree / folder).mkdir(parents=True, exist_ok=True)
    links = [(each.site, each.site / each.file) for each in libraries]
    # Any other library in those folders is of a release that the overlay replaces.
    for site, folder in folders:
        links += [(site, item) for item in (site / folder).glob("*") if not _is_library(item)]
    # Where auditwheel puts what a wheel brings along.
    links += [(site, item) for site in dict.fromkeys(site for site, _ in folders) for item in site.glob("*.libs")]
    for site, item in links:
        with suppress(FileExistsError):
            (tree / item.relative_to(site)).symlink_to(item)


def _is_library(item: Path) -> bool:
    return item.parent.name == "lib" and bool(_SHARED.fullmatch(item.name))
