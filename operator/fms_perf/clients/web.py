"""What the clients of registries and of Prometheus share."""

import base64
import ipaddress
import json
import re
import ssl
from typing import Any
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import LocationParseError

FAILURES = (requests.RequestException, LocationParseError, ssl.SSLError)
"""What a request can raise. requests does not wrap them all."""


class Authorization(requests.auth.AuthBase):
    """Exactly this header, or none. Without an `auth`, requests would put a login from ~/.netrc in its place."""

    def __init__(self, value: str | None) -> None:
        self._value = value

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._value:
            request.headers["Authorization"] = self._value
        return request


def basic(user: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def json_object(answer: requests.Response) -> dict[str, Any] | None:
    try:
        document = json.loads(answer.content)
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def is_token(text: str) -> bool:
    """Whether it fits in a header. The error for one that does not would quote it."""
    return bool(re.fullmatch(r"[!-~]+", text))


def cause(error: BaseException, *, ca_variable: str) -> str:
    """Why a request failed, in a few words and without its URL, which may hold a secret."""
    while not isinstance(error, LocationParseError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, LocationParseError):
        return "its address is not valid"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message.rstrip('.')}); {ca_variable} can name a CA file"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return getattr(error, "strerror", None) or type(error).__name__
