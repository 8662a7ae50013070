"""A certificate authority for one trial, with which the gateway can tell a download from an upload inside TLS.

Only the trial's processes trust it. The standard library cannot make certificates, and an image may have no openssl.
"""

from __future__ import annotations

import base64
import hashlib
import ipaddress
import os
import re
import secrets
import ssl
import tempfile
import time
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"),
    "NODE_EXTRA_CA_CERTS",
)
"""Where programs learn whom to trust. One that reads none of them cannot connect."""
# The curve P-256.
_PRIME = 2**256 - 2**224 + 2**192 + 2**96 - 1
_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
_BASE = (
    0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
    0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
)
_CURVE, _EC_KEY = bytes.fromhex("06082a8648ce3d030107"), bytes.fromhex("06072a8648ce3d0201")
_ECDSA_SHA256 = bytes.fromhex("300a06082a8648ce3d040302")
_NAME = "fms-perf trial"
_DAY = 86400


class Authority:
    """Making one points this process's variables at it. It takes over the checks that they asked for."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._secret = scratch, 1 + secrets.randbelow(_ORDER - 1)
        self._public = b"\0\4" + b"".join(part.to_bytes(32, "big") for part in _times(self._secret))
        self._contexts: dict[tuple[str, bool], ssl.SSLContext] = {}
        given = {ssl.get_default_verify_paths().cafile, *map(os.environ.get, VARIABLES)}
        if (certifi := find_spec("certifi")) and certifi.origin:
            given.add(str(Path(certifi.origin).with_name("cacert.pem")))
        bundles = [Path(file) for file in given if file and os.access(file, os.R_OK) and Path(file).is_file()]
        is_authority = _extension(19, _der(0x30, b"\1\1\xff"), critical=True) + _extension(15, b"\3\2\1\6", True)
        theirs = re.findall(
            rb"(?s)-----BEGIN CERT.*?-----END CERTIFICATE-----", b"".join(map(Path.read_bytes, bundles))
        )
        trusted = [self._certificate(_NAME, _NAME, is_authority), *dict.fromkeys(theirs)]
        (scratch / "authority.pem").write_bytes(b"\n".join(trusted))
        others = [name for name, value in os.environ.items() if value in given]
        os.environ.update(dict.fromkeys([*VARIABLES, *others], str(scratch / "authority.pem")))

    @cached_property
    def upstream(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()  # By now, that is the file above.
        return context

    def context_for(self, host: str, trusted: bool) -> ssl.SSLContext:
        if (host, trusted) not in self._contexts:
            try:
                name = _der(0x87, ipaddress.ip_address(host).packed)
            except ValueError:
                name = _der(0x82, host.encode())
            issuer = _NAME if trusted else "a server that is not trusted"
            key = _der(0x30, _integer(1), _der(4, self._secret.to_bytes(32, "big")), _der(0xA0, _CURVE))
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile(dir=self._scratch, buffering=0) as file:
                file.write(self._certificate(host[:64], issuer, _extension(17, _der(0x30, name))))
                file.write(_pem(b"EC PRIVATE KEY", key))
                context.load_cert_chain(file.name)
            self._contexts[host, trusted] = context
        return self._contexts[host, trusted]

    def _certificate(self, subject: str, issuer: str, extensions: bytes) -> bytes:
        key_id = hashlib.sha256(self._public).digest()[:20]
        extensions += _extension(14, _der(4, key_id)) + _extension(35, _der(0x30, _der(0x80, key_id)))
        dates = (time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + days * _DAY)) for days in (-1, 365))
        signed = _der(
            0x30,
            *(_der(0xA0, _integer(2)), _integer(secrets.randbits(63) + 1), _ECDSA_SHA256, _name(issuer)),
            *(_der(0x30, *(_der(0x17, date[2:].encode()) for date in dates)), _name(subject)),
            *(_der(0x30, _der(0x30, _EC_KEY, _CURVE), _der(3, self._public)), _der(0xA3, _der(0x30, extensions))),
        )
        nonce, digest = 1 + secrets.randbelow(_ORDER - 1), int.from_bytes(hashlib.sha256(signed).digest(), "big")
        r = _times(nonce)[0] % _ORDER
        signature = _der(0x30, _integer(r), _integer((digest + r * self._secret) * pow(nonce, -1, _ORDER) % _ORDER))
        return _pem(b"CERTIFICATE", _der(0x30, signed, _ECDSA_SHA256, _der(3, b"\0", signature)))


def _times(factor: int) -> tuple[int, int]:
    """That multiple of the curve's base point."""
    point = _BASE
    for bit in bin(factor)[3:]:
        point = _add(point, point)
        point = _add(point, _BASE) if bit == "1" else point
    return point


def _add(one: tuple[int, int], other: tuple[int, int]) -> tuple[int, int]:
    (x, y), (u, v) = one, other
    rise, run = (3 * x * x - 3, 2 * y) if one == other else (v - y, u - x)
    slope = rise * pow(run, -1, _PRIME) % _PRIME
    new_x = (slope * slope - x - u) % _PRIME
    return new_x, (slope * (x - new_x) - y) % _PRIME


def _der(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    size = len(content).to_bytes(1 if len(content) < 256 else 2, "big")
    return bytes([tag, 0x80 + len(size)] if len(content) >= 128 else [tag]) + size + content


def _integer(value: int) -> bytes:
    return _der(2, value.to_bytes(value.bit_length() // 8 + 1, "big"))


def _name(common_name: str) -> bytes:
    return _der(0x30, _der(0x31, _der(0x30, b"\6\3\x55\4\3", _der(0x0C, common_name.encode()))))


def _extension(number: int, value: bytes, critical: bool = False) -> bytes:
    """`number` is the last of its identifier, after 2.5.29."""
    return _der(0x30, b"\6\3\x55\x1d", bytes([number]), b"\1\1\xff" * critical, _der(4, value))


def _pem(label: bytes, der: bytes) -> bytes:
    return b"-----BEGIN %s-----\n%s-----END %s-----\n" % (label, base64.encodebytes(der), label)
