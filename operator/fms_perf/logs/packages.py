"""Installed packages, from pip's and conda's lists, pip's report of an installation, and blocks of versions."""

import re
from itertools import islice

from packaging.utils import canonicalize_name

from fms_perf.logs import lines
from fms_perf.redaction import redacted

_NAME = r"([A-Za-z0-9][\w.-]{0,99})"
_VERSION = r"(\d[\w.+!-]{0,99})"
_CANDIDATE = re.compile(r"==(?=\d[\w.+!-]{0,99}+[ \t]*(?:[\r\n;#\\]|$))")
_PINNED = re.compile(rf"(?:\[pip3?\] |- )?{_NAME}(?:\[[\w,.-]+\])?===?{_VERSION}(?: *[;#\\].*)?")
_DIRECT = re.compile(rf"{_NAME} @ (\w[\w+]*://\S+)|-e (\w[\w+]*://[^\s#]+)#egg={_NAME}\S*")
_WHEEL = re.compile(r"/[\w.]+-(\d[\w.+!]*)-[^/]*\.whl")
_LISTED = re.compile(rf"{_NAME} +{_VERSION}(?: +\S+)*")
_LIST_HEAD = re.compile(r"(?:Package|# Name) +Version")
_CONDA = re.compile(rf"\[conda\] {_NAME} +{_VERSION}|(?:- )?{_NAME}={_VERSION}=\w+$")
# As environment reports write it: `PyTorch version (GPU?): 2.6.0 (True)` or `deepspeed info .... 0.18.4, unknown`.
# Without such a word, only a number of three parts is taken for a version.
_STATED = re.compile(
    rf"(?:[-*] )?`?{_NAME}`?( (?:[vV]ersion|info)(?: \([^)]*\))?)?(?: ?[:=]| \.{{3,}}) *`?v?"
    rf"(?(2)|(?=\d+\.\d+\.\d+(?!\.?\d))){_VERSION}`?(?: \(.*\)|, .*)?"
)
_NOT_PACKAGES = {"python", "cuda", "cudnn", "nccl", "driver", "gcc", "clang", "cmake", "libc", "nvcc", "os", "kernel"}
_NOT_PACKAGES |= {"version", "date", "release"}
_SPELLINGS = {"pytorch": "torch"}
_INSTALLED = re.compile(r"Successfully installed ")
_MOST = 5000


def find(block: str) -> dict[str, str]:
    """Versions by canonical name. Only a line that is nothing but a requirement counts, not one that mentions one."""
    versions = _in_conda_lines(block) if "conda" in block or "=py" in block else []
    pinned = [match.start() for match in islice(_CANDIDATE.finditer(block), _MOST)] if "==" in block else []
    for position in pinned:
        if match := _PINNED.fullmatch(_line(block, position)):
            versions.append((position, match[1], match[2]))
    if versions:
        versions += _direct(block)
    versions += _stated(block)
    if "Version" in block:
        versions += _listed(block)
    for report in islice(_INSTALLED.finditer(block), 100) if "Successfully installed " in block else ():
        if (line := _line(block, report.start())).startswith(report[0]):
            installed = re.findall(rf"(?<= ){_NAME}-(\d[\w.+!]*)(?= |$)", line)
            versions += [(report.start(), name, version) for name, version in installed]
    named = ((canonicalize_name(name), version) for _, name, version in sorted(versions))
    return {_SPELLINGS.get(name, name): version for name, version in named}


def _stated(block: str) -> list[tuple[int, str, str]]:
    """These give way to a list of packages, which comes from the package manager itself."""
    signs = r"ersion(?: \(| ?[:=]| \.\.)", r"\.\d++\.\d"
    places = (place for sign in signs for place in islice(re.finditer(sign, block), 200))
    matches = (_STATED.fullmatch(_line(block, place.start())) for place in places)
    named = ((match[1], match[3]) for match in matches if match)
    return [(-2, name, version) for name, version in named if _NOT_PACKAGES.isdisjoint(name.lower().split("_"))]


def _in_conda_lines(block: str) -> list[tuple[int, str, str]]:
    places = islice(re.finditer(r"\[conda\] |=\d[\w.+!]{0,99}+=\w", block), _MOST)
    matches = (_CONDA.match(_line(block, place.start())) for place in places)
    return [(-1, match[1] or match[3], match[2] or match[4]) for match in matches if match]


def _line(block: str, position: int) -> str:
    return lines.split(lines.around(block, position))[1].strip()


def _direct(block: str) -> list[tuple[int, str, str]]:
    """A package that was installed from a wheel has that wheel's version; for any other, its address stands in."""
    versions = []
    for candidate in islice(re.finditer("://", block), _MOST):
        if match := _DIRECT.fullmatch(_line(block, candidate.start())):
            address = (match[2] or match[3]).partition("#")[0].replace("%2B", "+")
            wheel = _WHEEL.search(address)
            versions.append((candidate.start(), match[1] or match[4], wheel[1] if wheel else redacted(address)))
    return versions


def _listed(block: str) -> list[tuple[int, str, str]]:
    versions = []
    for head in islice(_LIST_HEAD.finditer(block), 20):
        for line in block[head.start() :].split("\n", _MOST)[1:]:
            written = lines.split(line[:500])[1]
            if match := _LISTED.fullmatch(written):
                versions.append((head.start(), match[1], match[2]))
            elif not written.startswith(("-", "_")):  # the rule under the heading, or conda's own packages
                break
    return versions
