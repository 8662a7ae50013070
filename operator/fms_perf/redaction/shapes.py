"""What a secret looks like, and what it is called."""

import re
from collections.abc import Iterator
from functools import lru_cache

BLANK = "***"
PRIVATE = f"{BLANK}private-"
"""With a number, it stands for a text that is stored apart."""
SECRET_FILE = re.compile(r"secret|credential|password|service.?account|kubeconfig|(^|[._-])(token|key|auth)s?\.", re.I)

_PREFIXES = "hf_|api_org_|gh[pousr]_|github_pat_|glpat-|sk-|sha256~|xox[a-z]-|wandb_v1_"
_LOGIN = r"(?<=://)(?!git@)(?P<login>[^/\s]+(?=@)|[^/\s:]*:(?!\d+/)[^\s@'\"]{1,200}(?=@))"
_CREDENTIALS = re.compile(
    rf"""
      {_LOGIN}
    | (?:\bBearer\ +|\bAuthorization['"]?\ *[:=]\ *['"]?(?:(?:Basic|Bearer|Token)\ +)?+)(?P<header>[\w.~+/=-]{{6,}})
    | \b(?P<prefixed>(?:{_PREFIXES})(?=[\w-]{{0,40}}?[a-z\d]{{12}})[\w-]+)
    | \b(?P<aws>(?-i:A[KS]IA[A-Z0-9]{{16}}))\b
    | \b(?P<web_token>eyJ[\w-]{{8,}}\.[\w-]+\.[\w-]*)
    | (?<=[\w/])\?(?P<query>[\w%.-]+=[^\s'")]+)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_NAMED = re.compile(
    r"""(?<![\w-])(?:(?P<flag>--[\w-]{1,80})(?:['"],)?\ +|(?P<name>[\w-]{1,80})['"]?\ *[:=](?!=)\ *)
    (?=(?P<value>'[^']{0,500}'|"[^"]{0,500}"|(?!-)[^\s,;)}'"]{1,500}))""",
    re.VERBOSE,
)
_REFERENCE = re.compile(r"\$[({]?[A-Z_][A-Z0-9_]*[)}]?$|\{[\w.]*\}")

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = re.compile(r"secret(?!ar)|passw(or)?d|passphrase|credential|webhook|(api|access|private)key|(auth|api)token")
_AS_LAST_WORD = {"token", "key", "pass", "pwd", "pat", "auth", "authorization", "dsn", "cookie"}
# As in pad_token, metric_key and password_file, which are no credentials.
_OF_TRAINING = re.compile(
    r"((pad|eos|bos|unk|sep|cls|mask|special|start|end|stop|image|per|next|last)_token|(forward|backward)_pass"
    r"|(metric|text|json|label|input|output|target|prompt|response|column|data|sort|loss)_key|file|path|dir|name)$"
)


@lru_cache(maxsize=4096)
def names_a_secret(name: str) -> bool:
    """Whether a variable, argument or flag of this name holds one."""
    words = [word.lower() for word in _WORDS.findall(name)]
    joined = "_".join(words)
    return (
        bool(words) and not _OF_TRAINING.search(joined) and bool(_ALWAYS.search(joined) or words[-1] in _AS_LAST_WORD)
    )


def is_stand_in(value: str) -> bool:
    """Whether it was blanked already, or only says where the secret is, like $HF_TOKEN."""
    return value.startswith(BLANK) or bool(_REFERENCE.fullmatch(value.rpartition(":")[2]))


def credentials(text: str) -> Iterator[re.Match[str]]:
    """Logins and queries in addresses, authorization headers, and tokens of known forms, each as the last group."""
    return (match for match in _CREDENTIALS.finditer(text) if not is_stand_in(match[match.lastgroup or 0]))


def named_values(text: str) -> Iterator[re.Match[str]]:
    """Each `password: x`, `API_KEY=x` and `--token x`, with x as the group `value`."""
    for match in _NAMED.finditer(text):
        name = match["flag"] or match["name"]
        everyday_word = name.lower() in _AS_LAST_WORD - {"token"}
        if names_a_secret(name) and not everyday_word and not is_stand_in(match["value"].strip("'\"")):
            yield match


def without_credentials(text: str) -> str:
    return _blanked(text, [match.span(match.lastgroup or 0) for match in credentials(text)])


def without_named_values(text: str) -> str:
    return _blanked(text, [match.span("value") for match in named_values(text)])


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    kept, position = [], 0
    for start, end in spans:
        if start >= position:
            kept.append(text[position:start])
        position = max(position, end)
    return BLANK.join([*kept, text[position:]])
