"""Installed packages, from `pip freeze`, `pip list` and pip's own report of an installation."""

import re
from itertools import islice

from packaging.utils import canonicalize_name

from fms_perf.logs import lines
from fms_perf.redaction import redacted

_NAME = r"([A-Za-z0-9][\w.-]{0,99})"
_VERSION = r"(\d[\w.+!-]{0,99})"
_CANDIDATE = re.compile(r"==(?=\d[\w.+!-]{0,99}+[ \t]*(?:[\r\n;#\\]|$))")
_PINNED = re.compile(rf"{_NAME}(?:\[[\w,.-]+\])?===?{_VERSION}(?: *[;#\\].*)?")
_DIRECT = re.compile(rf"{_NAME} @ (\w[\w+]*://\S+)|-e (\w[\w+]*://[^\s#]+)#egg={_NAME}\S*")
_WHEEL = re.compile(r"/[\w.]+-(\d[\w.+!]*)-[^/]*\.whl")
_LISTED = re.compile(rf"{_NAME} +{_VERSION}(?: +\S+)*")
_LIST_HEAD = re.compile(r"Package +Version")
_INSTALLED = re.compile(r"Successfully installed ")
_MOST = 5000


def find(block: str) -> dict[str, str]:
    """Versions by canonical name. Only a line that is nothing but a requirement counts, not one that mentions one."""
    found: list[tuple[int, str, str]] = []
    pinned = [match.start() for match in islice(_CANDIDATE.finditer(block), _MOST)] if "==" in block else []
    for position in pinned:
        if match := _PINNED.fullmatch(_line(block, position)):
            found.append((position, match[1], match[2]))
    if found:
        found += _direct(block)
    if "Version" in block:
        found += _listed(block)
    for report in islice(_INSTALLED.finditer(block), 100) if "Successfully installed " in block else ():
        if (line := _line(block, report.start())).startswith(report[0]):
            installed = re.findall(rf"(?<= ){_NAME}-(\d[\w.+!]*)(?= |$)", line)
            found += [(report.start(), name, version) for name, version in installed]
    return {canonicalize_name(name): version for _, name, version in sorted(found)}


def _line(block: str, position: int) -> str:
    return lines.split(lines.around(block, position))[1].strip()


def _direct(block: str) -> list[tuple[int, str, str]]:
    """A package that was installed from a wheel has that wheel's version; for any other, its address stands in."""
    found = []
    for candidate in islice(re.finditer("://", block), _MOST):
        if match := _DIRECT.fullmatch(_line(block, candidate.start())):
            address = (match[2] or match[3]).partition("#")[0].replace("%2B", "+")
            wheel = _WHEEL.search(address)
            found.append((candidate.start(), match[1] or match[4], wheel[1] if wheel else redacted(address)))
    return found


def _listed(block: str) -> list[tuple[int, str, str]]:
    found = []
    for head in islice(_LIST_HEAD.finditer(block), 20):
        for line in block[head.start() :].split("\n", _MOST)[2:]:
            if not (match := _LISTED.fullmatch(lines.split(line[:500])[1])):
                break
            found.append((head.start(), match[1], match[2]))
    return found
