"""One comment on a GitHub pull request, which each run of a gate takes over."""

import itertools
import re
import secrets
from typing import Any
from urllib.parse import quote

import requests

from fms_perf.clients import web
from fms_perf.errors import RunError, UsageError

TOKEN = "GITHUB_TOKEN"
_PULL_REQUEST = re.compile(r"(https?)://([\w.-]+(?::\d+)?)/([\w.-]+/[\w.-]+)/pull/(\d+)/?")
_LONGEST = 60_000  # GitHub refuses more than 65,536 characters
_PAGE = 100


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
        self._run_mark = f"{self._gate_mark}{secrets.token_hex(6)} -->"
        self._written = False

    def write(self, markdown: str) -> bool:
        """False if a later run has taken the comment over: the result of an earlier push must not replace its own."""
        if len(markdown) > _LONGEST:
            markdown = markdown[:_LONGEST].rpartition("\n\n")[0] + "\n\nThe rest is in the report."
        comment, body = self._existing(), {"body": f"{self._run_mark}\n{markdown}"}
        if not comment:
            self._ask("POST", f"/repos/{self._repository}/issues/{self._number}/comments", body)
        elif self._written and not comment["body"].startswith(self._run_mark):
            return False
        else:
            self._ask("PATCH", f"/repos/{self._repository}/issues/comments/{comment['id']}", body)
        self._written = True
        return True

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
        except (TypeError, KeyError, AttributeError):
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
            raise RunError(f"{self._api} cannot be reached: {cause}.") from None
        if answer.status_code == 403 and if_refused is not None:
            return if_refused
        advice = " The token needs write access to pull requests." * (answer.status_code in (401, 403, 404))
        raise RunError(f"{self._api} answers with HTTP {answer.status_code}.{advice}")
