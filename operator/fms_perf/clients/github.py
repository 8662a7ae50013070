"""One comment on a GitHub pull request, which each run of a gate takes over."""

import itertools
import re
import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import requests

from fms_perf import units
from fms_perf.clients import web
from fms_perf.errors import RunError, UsageError

TOKEN = "GITHUB_TOKEN"
_PULL_REQUEST = re.compile(r"(https?)://([\w.-]+(?::\d+)?)/([\w.-]+/[\w.-]+)/pull/(\d+)/?")
_LONGEST = 60_000  # GitHub refuses more than 65,536 characters
_PAGE = 100
_MENTION = re.compile(r"(?<![^\W_])@(?=\w)")
_PAUSES, _LONGEST_WAIT = (1, 4, 15, 40), 120


class _Passing(RunError):
    """A failure that is worth another try, at the earliest after `wait` seconds."""

    def __init__(self, message: str, wait: float = 0) -> None:
        super().__init__(message)
        self.wait = wait


class Comment:
    """The comment of the gate with this name. Its first line is hidden, and names the gate and the run."""

    def __init__(self, pull_request: str, token: str, gate: str) -> None:
        if not (parts := _PULL_REQUEST.fullmatch(pull_request)):
            raise UsageError("--pull-request must be an address such as https://github.com/team/images/pull/12.")
        scheme, host, self._repository, self._number = parts.groups()
        if scheme == "http" and not web.is_loopback(pull_request):
            raise UsageError(f"{TOKEN} would reach {host} unencrypted. Use https.")
        if not web.is_token(token):
            raise UsageError(f"To comment on a pull request, {TOKEN} must hold a token, alone and on one line.")
        hosted = host == "github.com" or host.endswith(".ghe.com")
        self._api = f"{scheme}://api.{host}" if hosted else f"{scheme}://{host}/api/v3"
        self._authorization = web.Authorization(f"Bearer {token}")
        self._gate_mark = f"<!-- fms-perf {quote(gate)} "
        self._began = time.time_ns()
        self._run_mark = f"{self._gate_mark}{self._began} -->"
        self._tried = self._written = False

    def write(self, markdown: str, *, patient: bool = True) -> bool:
        """False if a later run has taken the comment over: the result of an earlier push must not replace its own."""
        markdown = _MENTION.sub("@\u200b", markdown)  # no escape keeps GitHub from notifying @name
        if len(markdown) > _LONGEST:
            markdown = markdown[:_LONGEST].rpartition("\n\n")[0] + "\n\nThe rest is in the report."
        body, is_first, self._tried = {"body": f"{self._run_mark}\n{markdown}"}, not self._tried, True
        # The whole is repeated, not one request: a POST that was answered with an error may have made its comment.
        for pause in _PAUSES if patient else ():
            try:
                return self._replace(body, is_first)
            except _Passing as error:
                if error.wait > _LONGEST_WAIT:
                    raise
                time.sleep(max(pause, error.wait))
        return self._replace(body, is_first)

    def _replace(self, body: dict[str, str], is_first: bool) -> bool:
        comment = self._existing()
        if comment and not is_first and self._is_taken_over(comment["body"]):
            return False
        if comment:
            self._ask("PATCH", f"/repos/{self._repository}/issues/comments/{comment['id']}", body)
        else:
            self._ask("POST", f"/repos/{self._repository}/issues/{self._number}/comments", body)
        self._written = True
        return True

    def _is_taken_over(self, body: str) -> bool:
        began = body.removeprefix(self._gate_mark).partition(" ")[0]
        is_later = began.isdecimal() and int(began[:30]) > self._began
        return not body.startswith(self._run_mark) and (self._written or is_later)

    def _existing(self) -> dict[str, Any] | None:
        path = f"/repos/{self._repository}/issues/{self._number}/comments?per_page={_PAGE}&page="
        try:
            for page in itertools.count(1):
                comments: list[dict[str, Any]] = self._ask("GET", f"{path}{page}")
                for comment in comments:
                    if comment["body"].startswith(self._gate_mark) and self._is_ours(comment["user"]):
                        return comment
                if len(comments) < _PAGE:
                    break
        except TypeError, KeyError, AttributeError:
            raise RunError(f"{self._api} does not answer like GitHub.") from None
        return None

    def _is_ours(self, author: dict[str, Any]) -> bool:
        """Anyone can paste the mark. The token of an app or a workflow writes as a bot, and may not ask who it is."""
        return bool(author["type"] == "Bot" or author["login"] == self._ask("GET", "/user", if_refused={}).get("login"))

    def _ask(self, method: str, path: str, body: object = None, if_refused: object = None) -> Any:
        headers = {"Accept": "application/vnd.github+json"}
        try:
            answer = requests.request(
                method, self._api + path, json=body, headers=headers, auth=self._authorization, timeout=30
            )
            if answer.ok:
                return answer.json()
        except web.FAILURES as error:
            cause = web.cause(error, ca_variable="REQUESTS_CA_BUNDLE")
            raise _Passing(f"{self._api} cannot be reached: {cause}.") from None
        code = answer.status_code
        if code == 429 or (code == 403 and ("rate limit" in answer.text or "retry-after" in answer.headers)):
            wait = _wait_for_limit(answer.headers)
            raise _Passing(f"{self._api} has hit the token's rate limit, for {units.duration(wait)} more.", wait)
        if code == 403 and if_refused is not None:
            return if_refused
        advice = " The token needs write access to pull requests." * (code in (401, 403, 404))
        raise (_Passing if code >= 500 else RunError)(f"{self._api} answers with HTTP {code}.{advice}")


def _wait_for_limit(headers: Mapping[str, str]) -> float:
    """In seconds, by GitHub's own rule."""
    if (after := headers.get("retry-after", "")).isdecimal():
        return int(after)
    if headers.get("x-ratelimit-remaining") == "0" and (reset := headers.get("x-ratelimit-reset", "")).isdecimal():
        return max(0, int(reset) - time.time())
    return 60
