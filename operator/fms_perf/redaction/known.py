"""The secrets that have been given so far, and their removal from text."""

import json
import re
from collections.abc import Iterable
from typing import Any, Self
from urllib.parse import quote

from fms_perf.redaction.given import Secret
from fms_perf.redaction.shapes import BLANK

_TOO_SHORT_TO_SEEK = 3
_LONG = 8
"""From this length a value does not occur in other words by chance."""
_CUT_SHORT = 32
"""A message may quote only the start of a long value. This much of it is hidden too."""


class KnownSecrets:
    def __init__(self) -> None:
        self._placeholders: dict[str, str] = {}
        self._certain: set[str] = set()
        self._labels: set[str] = set()
        self.odd_words: set[str] = set()
        """Of the user's own texts. They are hidden only where another program quotes them."""
        self._search: tuple[re.Pattern[str], dict[str, str]] | None = None

    def copy(self) -> Self:
        other = type(self)()
        other._placeholders, other._certain, other._labels = {**self._placeholders}, {*self._certain}, {*self._labels}
        other._search, other.odd_words = self._search, {*self.odd_words}
        return other

    def add(self, secrets: Iterable[Secret], labels: Iterable[str] = ()) -> None:
        """Those that tell cells apart are numbered by their position: a hash would let a weak password be guessed."""
        secrets = list(secrets)
        varied = list(dict.fromkeys(secret.value for secret in secrets if secret.varied))
        varied = [value for value in varied if len(varied) > 1]
        numbered = {value: f"{BLANK}{number}" for number, value in enumerate(varied, 1)}
        self._placeholders = {secret.value: BLANK for secret in secrets} | self._placeholders | numbered
        self._certain |= {secret.value for secret in secrets if secret.certain}
        self._labels |= set(labels)
        self._search = self._compiled()

    def placeholder_for(self, value: Any) -> str | None:
        """If this whole value is a secret."""
        text = str(value) if type(value) in (str, int) else ""
        return self._placeholders.get(text) if text in self._certain else None

    def removed_from(self, text: str) -> str:
        if not self._search:
            return text
        pattern, placeholders = self._search
        return pattern.sub(lambda match: placeholders[match[0]], text)

    def _compiled(self) -> tuple[re.Pattern[str], dict[str, str]] | None:
        # MODE=fused beside a variant named "fused" is no secret, and hiding it would garble every report.
        labels = "\n".join(self._labels)
        placeholders = {
            spelling: placeholder
            for value, placeholder in self._placeholders.items()
            if len(value) > _TOO_SHORT_TO_SEEK
            and (value not in labels or (value in self._certain and len(value) >= _LONG))
            for spelling in _spellings(value)
        }
        alternatives = [
            re.escape(text) if len(text) >= _LONG else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
            for text in sorted(placeholders, key=len, reverse=True)
        ]
        return (re.compile("|".join(alternatives)), placeholders) if alternatives else None


def _spellings(value: str) -> set[str]:
    """As Python, JSON, an address, a shell and YAML write it; on one line, and line by line."""
    spellings = {
        value,
        repr(value)[1:-1],
        repr(value + '"')[1:-2],
        json.dumps(value)[1:-1],
        json.dumps(value, ensure_ascii=False)[1:-1],
        quote(value, safe="", errors="replace"),
        value.replace("'", "'\"'\"'"),
        value.replace("'", "''"),
        " ".join(value.split()),
        *(line.strip() for line in value.splitlines() if len(line.strip()) >= _LONG),
    }
    return {*filter(None, spellings), value[:_CUT_SHORT]}
