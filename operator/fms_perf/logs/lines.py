"""What kubectl, container runtimes, launchers and progress bars put in front of a line."""

import re

_LONGEST = 2000
_TIMESTAMP = r"\[?(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:[\d.,]+(?:Z|[+-]\d\d:?\d\d)?\]?"
_SOURCE = (
    r"\[(?:pod/[^\]\s]+|[\w.-]*(?:master|worker|launcher|node)[\w./-]*)\] ?"  # kubectl --prefix
    r"|\[(?:default|rank) ?\d+\]:? ?"  # torchrun
    r"|\[\d+,\d+\]<std(?:out|err)>: ?"  # mpirun --tag-output
    r"|[\w.-]*(?:master|worker|launcher|node)-?\d[\w.-]*(?::| [\w-]+(?= )| +\|) "  # pdsh, stern, compose
    r"|\(\w+ pid=\d+[^)]*\) "  # Ray
    r"| {0,3}\d{1,4}: "  # srun --label
)
_PREFIX = re.compile(rf"\ufeff?(?:{_TIMESTAMP}(?: std(?:out|err) [PF])?(?: |$)|({_SOURCE}))")
_BAR = re.compile(r"^.*?\| *\d+/\d+ \[[\d:]+<[^\]]*\]|^\d+it \[[\d:]+,[^\]]*\]")


def around(text: str, position: int) -> str:
    """The line that holds a position, or as much of it as is near."""
    start = max(text.rfind("\n", max(0, position - _LONGEST), position) + 1, position - _LONGEST)
    end = text.find("\n", position, position + _LONGEST)
    return text[start : end if end >= 0 else position + _LONGEST]


def split(line: str) -> tuple[str, str]:
    """The pod and rank that wrote a line, as far as its prefixes say, and what they wrote."""
    source, position = "", 0
    while prefix := _PREFIX.match(line, position):
        source, position = source + (prefix[1] or "").strip(), prefix.end()
    rest = line[position:].removeprefix("\ufeff").rstrip()
    if "\r" not in rest and " [" not in rest:
        return source, rest
    written = [part for piece in rest.split("\r") if (part := _BAR.sub("", piece[:_LONGEST])).strip()]
    if not written or written[-1] == rest:
        return source, "".join(written)
    inner, rest = split(written[-1])
    return source + inner, rest


def master_first(source: str) -> tuple[bool, list[int]]:
    """A sort key that puts the master pod and the first rank in front."""
    return "worker" in source, [int(number) for number in re.findall(r"(?<!\d)\d{1,6}(?=[\]/:,]|$)", source)]
