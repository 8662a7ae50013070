"""Instant queries with verified TLS and a deadline. Redirects are not followed, so a token stays with its server."""

import queue
import ssl
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from fms_perf.clients import web
from fms_perf.errors import RunError

CA = "FMS_PERF_PROMETHEUS_CA"


class Refused(RunError):
    """The server does not let us in."""


@dataclass(frozen=True)
class Prometheus:
    url: str
    """Without credentials: messages show it."""
    authorization: Callable[[], str | None] = lambda: None
    """Asked before each query, since tokens are renewed."""
    authorities: Sequence[str] = ()
    """PEM certificates to trust, beside the public ones."""
    if_refused: str = ""
    """What to do about missing access."""
    timeout: float = 10.0
    namespace: str | None = None
    """For OpenShift's tenancy port, which checks access to this namespace and shows only series with its label."""

    @property
    def name(self) -> str:
        return f"Prometheus at {self.url}" + f" (namespace {self.namespace})" * bool(self.namespace)

    def query(self, promql: str, at: float | None = None) -> list[dict[str, Any]]:
        # requests can limit each silence but not their sum, so the deadline is kept from another thread.
        answers: queue.SimpleQueue[list[dict[str, Any]] | Exception] = queue.SimpleQueue()

        def ask() -> None:
            try:
                answers.put(self._query(promql, at))
            except Exception as error:
                answers.put(error)

        threading.Thread(target=ask, name="prometheus", daemon=True).start()
        try:
            answer = answers.get(timeout=self.timeout)
        except queue.Empty:
            raise self.failure(f"did not answer within {self.timeout:g} s") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def failure(self, what: str) -> RunError:
        return RunError(f"{self.name} {what}.")

    def _query(self, promql: str, at: float | None) -> list[dict[str, Any]]:
        from prometheus_api_client import PrometheusConnect

        parameters = {"partial_response": "false", "time": None if at is None else f"{at:.3f}"}
        parameters["namespace"] = self.namespace
        with requests.Session() as session:
            session.hooks["response"].append(self._require_whole)
            auth = web.Authorization(self.authorization())
            client = PrometheusConnect(self.url, auth=auth, session=session, timeout=self.timeout + 1)
            try:
                session.mount(self.url, _Trusting(self.authorities))
                return list(client.custom_query(promql, parameters))
            except web.FAILURES as error:
                raise self.failure(f"cannot be reached: {web.cause(error, ca_variable=CA)}") from None

    def _require_whole(self, answer: requests.Response, **_: object) -> None:
        """The client would follow a redirect, and drop the warnings that mark a partial answer."""
        if answer.status_code in (401, 403):
            raise Refused(
                f"{self.name} refuses access (HTTP {answer.status_code}). {self.if_refused}".rstrip(". ") + "."
            )
        if answer.is_redirect:
            raise self.failure("answers with a redirect, which is not followed. Give the address of its API")
        if answer.status_code != 200:
            raise self.failure(f"answers with HTTP {answer.status_code}")
        document = web.json_object(answer) or {}
        if not isinstance(data := document.get("data"), dict) or not isinstance(data.get("result"), list):
            raise self.failure("does not answer like Prometheus")
        if warnings := document.get("warnings"):
            raise self.failure(f"gave only a partial answer: {str(warnings)[:200]}")


class _Trusting(HTTPAdapter):
    def __init__(self, authorities: Sequence[str]) -> None:
        super().__init__()
        self._context = ssl.create_default_context()
        for pem in authorities:
            self._context.load_verify_locations(cadata=pem)

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._context}
