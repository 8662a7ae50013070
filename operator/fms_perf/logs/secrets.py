"""Keeps credentials that a log shows out of records and reports."""

import re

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
