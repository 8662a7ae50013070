"""A log as a stream of blocks of text that split no record.

Readers search a whole block at a time: a Python loop over the lines would cost more than all their searches together.
"""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import cast

from fms_perf import decoding
from fms_perf.errors import UsageError

STDIN = Path("-")
BLOCK = 1 << 18
_LONGEST_LINE = 1 << 21
_LONGEST_RECORD = 1 << 14
_CRI_LINE = re.compile(r" std(out|err) ([PF]) ?")


def of(path: Path) -> Iterator[str]:
    """The text of a log, plain or gzipped, without colours and with the lines that a container runtime split joined."""
    parts: dict[str, str] = {}
    for block in _cut(_pieces(path)):
        block = block if "\n" in block else block.replace("\r", "\n")
        block = block.replace("\u00a0", " ")  # as a log that was copied from a web page has
        if parts or (_CRI_LINE.search(block, 0, 2000) and " P " in block):
            block = _join_parts(block, parts)
        yield decoding.without_colours(block)
    if parts:
        yield decoding.without_colours("\n".join(["", *parts.values()]))


def _pieces(path: Path) -> Iterator[str]:
    try:
        with ExitStack() as stack:
            raw = io.BufferedReader(cast(io.RawIOBase, sys.stdin.buffer)) if path == STDIN else path.open("rb")
            stack.callback(raw.detach if path == STDIN else raw.close)
            data = stack.enter_context(gzip.open(raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            decoder = codecs.getincrementaldecoder(decoding.encoding(data.peek(4)[:4]))("replace")
            piece = ""
            try:
                while chunk := data.read1(BLOCK):
                    piece += decoder.decode(chunk)
                    if len(piece) >= BLOCK // 2 and (end := _last_line_end(piece)):
                        yield piece[:end]
                        piece = piece[end:]
            except EOFError:
                pass  # an archive that was cut off is a log that was cut off
            yield piece + decoder.decode(b"", final=True)
    except (OSError, zlib.error) as error:
        raise UsageError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _last_line_end(text: str) -> int:
    """0 to wait for more of a line, unless it is too long for that."""
    return text.rfind("\n") + 1 or (len(text) if len(text) > _LONGEST_LINE else 0)


def _cut(pieces: Iterator[str]) -> Iterator[str]:
    """Moves a record of several lines that a piece ends in to the start of the next."""
    block = next(pieces)
    for following in pieces:
        near = max(0, len(block) - _LONGEST_RECORD)
        brace, banner = block.rfind("{", near), block.rfind("***** train metrics", near)
        starts = [start for start in (brace if brace > block.rfind("}", near) else -1, banner) if start >= 0]
        end = max(near, block.rfind("\n", 0, min(starts)) + 1) if starts else len(block)
        yield block[:end]
        block = block[end:] + following
    yield block


@cache
def _part_or_end(*unfinished: str) -> re.Pattern[str]:
    """Matches a part on any stream, and the end of a line on these."""
    ends = "".join(f"|{stream} F" for stream in unfinished)
    return re.compile(rf" std(?=... P{ends})(out|err) ([PF]) ?")


def _join_parts(block: str, parts: dict[str, str]) -> str:
    """CRI writes a line as parts tagged P and an end tagged F. The other stream's lines may come in between."""
    kept, position = [], 0
    while tagged := _part_or_end(*parts).search(block, position):
        stream, tag = tagged.groups()
        end = block.find("\n", tagged.end()) + 1 or len(block)
        if tag == "P":
            kept.append(block[position : max(position, block.rfind("\n", position, tagged.start()) + 1)])
            parts[stream] = parts.get(stream, "") + block[tagged.end() : end].removesuffix("\n").removesuffix("\r")
            if len(parts[stream]) > _LONGEST_LINE:
                kept.append(parts.pop(stream) + "\n")
        else:
            kept += block[position : tagged.end()], parts.pop(stream, ""), block[tagged.end() : end]
        position = end
    return "".join([*kept, block[position:]])
