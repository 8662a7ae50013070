"""Keeps credentials that a log shows out of records and reports."""

import re

_NAME = r"[\w-]*(?:token|secret|passw(?:or)?d|passphrase|credentials?|api[_-]?key|(?:access|private|secret)[_-]?key(?:[_-]?id)?)"
_SECRETS = re.compile(
    rf"""
      (?P<scheme>://)[^/\s@]+(?=@)                                      # user and password in an address
    | (?P<query>://[^\s?'"]+\?)[^\s'")]+                                # the query of a signed address
    | (?P<header>\b(?:Bearer|Authorization['"]?[:=]\ *['"]?(?:Basic|Bearer|Token)?)\ +)[\w.~+/=-]{{6,}}
    | (?P<flag>--{_NAME}(?:['"],)?\ +['"]?)(?!-)[^\s'",]+
    | (?P<name>\b{_NAME}['"]?\ *[:=]\ *)(?:'[^']*'|"[^"]*"|[^\s,;)}}]+)
    | \b(?:hf_|api_org_|gh[pousr]_|github_pat_|glpat-|sk-|sha256~|xox[a-z]-|wandb_v1_)(?-i:(?=[\w-]*[A-Z\d])[\w-]|[a-z]){{16,}}[\w-]*
    | \b(?-i:AKIA|ASIA)[A-Z0-9]{{16}}\b
    | \beyJ[\w-]{{8,}}\.[\w-]+\.[\w-]*
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redacted(text: str) -> str:
    return _SECRETS.sub(lambda found: (found[found.lastgroup] if found.lastgroup else "") + "***", text)
