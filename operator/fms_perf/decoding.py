"""Bytes to text, for logs, tables and Benchmarks alike."""

import json
import re


def encoding(start: bytes) -> str:
    """UTF-8, or the UTF-16 that PowerShell's `>` and Excel's "Unicode text" write. JSON has the same rule."""
    return json.detect_encoding(start.lstrip(b"\0"))  # a log that was rotated in place starts with zeros


def text(data: bytes) -> str:
    """Raises UnicodeDecodeError for anything else."""
    return data.decode(encoding(data))


def without_colours(text: str) -> str:
    return re.sub(r"\x1b\[[0-?]*+[ -/]*+[@-~]", "", text) if "\x1b" in text else text
