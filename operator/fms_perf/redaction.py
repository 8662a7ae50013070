"""Keeps credentials out of records and reports."""

import re
from itertools import pairwise
from typing import Any

_NAME = (
    r"[\w-]{0,60}(?:token|secret|passw(?:or)?d|passphrase|credentials?|(?:api|access|private|secret)[_-]?key(?:_id)?)"
)
_PREFIXES = "hf_|api_org_|gh[pousr]_|github_pat_|glpat-|sk-|sha256~|xox[a-z]-|wandb_v1_"
_SECRETS = re.compile(
    rf"""
      (?P<scheme>://)[^/\s]+(?=@)                      # user and password in an address
    | (?P<query>\?)[\w%.-]+=[^\s'")]+                  # the query of a signed address
    | (?P<header>\bBearer\ +|\bAuthorization['"]?\ *[:=]\ *['"]?(?:(?:Basic|Bearer|Token)\ +)?)[\w.~+/=-]{{6,}}
    | (?P<flag>--{_NAME}(?:['"],)?\ +['"]?)(?!-)[^\s'",]+
    | (?P<name>\b{_NAME}['"]?\ *[:=]\ *)(?:'[^']*'|"[^"]*"|[^\s,;)}}]+)
    | \b(?:{_PREFIXES})(?=[\w-]{{0,40}}?[a-z\d]{{12}})[\w-]+
    | \b(?-i:A[KS]IA[A-Z0-9]{{16}})\b
    | \beyJ[\w-]{{8,}}\.[\w-]+\.[\w-]*                 # a JSON web token
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redacted(text: str) -> str:
    return _SECRETS.sub(lambda found: (found[found.lastgroup] if found.lastgroup else "") + "***", text)


def redacted_document(value: Any, name: str = "") -> Any:
    """A JSON document without the values of secret keys, variables and flags, or secrets within its texts."""
    if isinstance(value, dict):
        names = {"value": str(value.get("name", ""))}  # as in a container's env
        return {redacted(key): redacted_document(item, names.get(key) or key) for key, item in value.items()}
    if isinstance(value, list):
        flags = [str(before) if str(before).startswith("--") else "" for before, _ in pairwise([None, *value])]
        return [redacted_document(item, flag) for item, flag in zip(value, flags, strict=True)]
    if not isinstance(value, str):
        return value
    names_a_secret = name.endswith("Secret")  # a Kubernetes Secret, which is where secrets belong
    return "***" if re.fullmatch(_NAME, name, re.IGNORECASE) and not names_a_secret else redacted(value)
