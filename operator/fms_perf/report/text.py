"""Users' text, made safe to print."""

import re

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def plain(text: object) -> str:
    """One line in which control characters, and so terminal escapes, are visible instead of acting."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))
