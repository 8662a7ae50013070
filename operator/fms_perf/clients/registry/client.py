"""Requests to one repository. A login goes only to its registry and to the token service that the registry names."""

import os
import re
import threading
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from fms_perf.clients import web
from fms_perf.clients.registry import credentials
from fms_perf.clients.registry.reference import DOCKER_HUB, Reference
from fms_perf.errors import RunError

INSECURE = "FMS_PERF_INSECURE_REGISTRIES"
"""Hosts, separated by commas, that speak plain HTTP."""
TIMEOUT = (5.0, 20.0)
"""Seconds to connect, and of silence."""
# With fewer types than these, Quay converts the manifest and gives another digest.
_ACCEPT = ", ".join(
    f"application/{kind}"
    for kind in (
        "vnd.oci.image.index.v1+json",
        "vnd.oci.image.manifest.v1+json",
        "vnd.docker.distribution.manifest.list.v2+json",
        "vnd.docker.distribution.manifest.v2+json",
        "json",
    )
)


class Unreachable(RunError):
    """The registry cannot be asked from here, which says nothing about the image. A cluster may still pull it."""


class Repository(requests.Session):
    def __init__(self, image: Reference) -> None:
        super().__init__()
        self.image = image
        self._host = "registry-1.docker.io" if image.host == DOCKER_HUB else image.host
        listed = image.host in os.environ.get(INSECURE, "").replace(",", " ").split()
        self._origin = f"{'http' if listed else 'https'}://{self._host}"
        self._authorization: str | None = None
        self._logging_in = threading.Lock()
        busy = Retry(2, connect=0, read=0, other=0, status_forcelist=(429, 500, 502, 503, 504), backoff_factor=0.5)
        for scheme in "http://", "https://":
            self.mount(
                scheme, HTTPAdapter(max_retries=busy.new(raise_on_status=False, respect_retry_after_header=False))
            )

    def ask(self, path: str, method: str = "GET", *, anonymous: bool = False) -> requests.Response:
        """`path` is relative to the repository's part of the API. The answer may have any status."""
        sent = None if anonymous else self._authorization
        try:
            answer = self._send(method, path, sent)
            if answer.status_code == 401 and not anonymous and self._is_ours(answer.url):
                with self._logging_in:
                    if self._authorization == sent:
                        self._authorization = self._answer_challenge(answer.headers.get("WWW-Authenticate", ""))
                answer = self._send(method, path, self._authorization)
        except web.FAILURES as error:
            raise self.unreachable(web.cause(error, ca_variable="REQUESTS_CA_BUNDLE")) from None
        return answer

    def document(self, answer: requests.Response) -> dict[str, Any]:
        """The JSON object of a successful answer."""
        if answer.status_code in (401, 403):
            raise self.unreachable(f"it refuses access. If the name is right, run `podman login {self.image.host}`")
        if answer.status_code != 200:
            raise self.unreachable(f"it answers with HTTP {answer.status_code}")
        if (document := web.json_object(answer)) is None:
            raise self.unreachable("it does not answer like a registry")
        return document

    def unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"Cannot ask the registry about {self.image.repository}: {cause}.")

    def _send(self, method: str, path: str, authorization: str | None) -> requests.Response:
        url = urljoin(f"{self._origin}/v2/{self.image.path}/", path)
        if not self._is_ours(url):
            raise self.unreachable(f"it sends us on to {urlsplit(url).hostname}")
        try:
            # Blobs are often redirected to other hosts. requests drops the header on the way there.
            auth = web.Authorization(authorization)
            return self.request(method, url, headers={"Accept": _ACCEPT}, auth=auth, timeout=TIMEOUT)
        except requests.exceptions.SSLError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error) or not url.startswith("https:") or not web.is_loopback(url):
                raise
        self._origin = f"http://{self._host}"  # as Docker does, for this machine only
        return self._send(method, path, authorization)

    def _is_ours(self, url: str) -> bool:
        return url.lower().startswith((f"{self._origin}/", f"{self._origin}:443/"))

    def _answer_challenge(self, challenge: str) -> str | None:
        scheme = challenge.partition(" ")[0].lower()
        fields = {key.lower(): a or b for key, a, b in re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', challenge)}
        login = credentials.find(self.image)
        if scheme == "basic":
            return _basic(login)
        if scheme != "bearer" or not (realm := fields.get("realm")):
            return None
        if not realm.startswith("https://") and not self._is_ours(realm):
            raise self.unreachable("its token service does not use TLS")
        query = {"service": fields.get("service"), "scope": f"repository:{self.image.path}:pull"}
        answer = self._ask_for_token(realm, query, login)
        if login and answer.status_code in (400, 401, 403):  # a login that has expired must not hide a public image
            answer = self._ask_for_token(realm, query, None)
        granted = self.document(answer)
        token = granted.get("token") or granted.get("access_token")
        if not isinstance(token, str) or not web.is_token(token):
            raise self.unreachable("its token service gave no token")
        return f"Bearer {token}"

    def _ask_for_token(self, realm: str, query: dict[str, Any], login: credentials.Login | None) -> requests.Response:
        if login and login.user == credentials.REFRESH_TOKEN:
            form = query | {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "fms-perf"}
            return self.post(realm, form, auth=web.Authorization(None), allow_redirects=False, timeout=TIMEOUT)
        return self.get(realm, params=query, auth=web.Authorization(_basic(login)), timeout=TIMEOUT)


def _basic(login: credentials.Login | None) -> str | None:
    return web.basic(login.user, login.secret) if login else None
