"""Stands between a trial and every other server. It passes on HTTP requests that read, and answers the rest itself."""

from __future__ import annotations

import os
import re
import select
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from io import BufferedReader
from pathlib import Path

from fmsperf.channel import note
from fmsperf.confinement.certificates import Authority

_SECONDS = 60
_LARGEST_QUERY = 2**20
_REQUEST = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r?\n")
_ASKS = re.compile(
    rb"\A(GET|HEAD|OPTIONS|PROPFIND) "
    # Protocols that ask by POST or PUT: the Hugging Face Hub's file list, git's fetch, and signing in to a cloud.
    rb"|\APOST \S*(/api/\S+/paths-info/\S+|/git-upload-pack) "
    rb'|\APOST \S*/objects/batch (?s:.*)"operation": ?"download"'
    rb"|\APOST (?s:.*?)\r\n\r\n(\S*&)?(grant_type=|Action=(AssumeRole|GetCallerIdentity))"
    rb"|\APUT \S*/latest/api/token (?is:.*)\n(?i:x-aws-ec2-metadata-token-ttl-seconds:)"
)
_XML = b"<Result><UploadId>0</UploadId><ETag>0</ETag></Result>"
"""What S3's clients need to finish an upload in parts."""


class Gateway:
    def __init__(self, scratch: Path, allowed: list[str]) -> None:
        self.authority, self.allowed = Authority(scratch), allowed
        self._told: set[str] = set()

    def serve(self, client: socket.socket, destination: tuple[str, int]) -> None:
        with suppress(OSError, ValueError), ExitStack() as stack:
            _Conversation(self, stack, client, destination).hold()

    def tell(self, what: str) -> None:
        if what not in self._told:
            self._told.add(what)
            note("withheld", f"{what}, since a trial changes nothing outside. FMS_PERF_ALLOW can name that host.")


class _Conversation:
    """The server is not called until there is something to pass on."""

    def __init__(self, gateway: Gateway, stack: ExitStack, client: socket.socket, destination: tuple[str, int]) -> None:
        self._gateway, self._stack, self._destination = gateway, stack, destination
        self._client = stack.enter_context(client)
        self._client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._host, self._port = destination
        self._connected: socket.socket | None = None
        self._may_connect = True
        """Not once the program expects TLS or a tunnel, since a new connection would have neither."""

    @property
    def _server(self) -> socket.socket:
        if not self._connected:
            if not self._may_connect:
                raise ConnectionError
            self._connected = self._stack.enter_context(socket.create_connection(self._destination, _SECONDS))
            self._connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._connected

    def hold(self) -> None:
        """From the start of a connection, or of a tunnel through the user's proxy."""
        speaks = select.select([self._client], [], [], _SECONDS)[0]
        first = self._client.recv(3, socket.MSG_PEEK) if speaks else b"?"
        if first.startswith(b"\x16\x03"):
            self._start_tls()
        elif first.startswith(b"\x05") and os.environ.keys() & {"all_proxy", "ALL_PROXY", "https_proxy", "HTTPS_PROXY"}:
            for _ in range(3):  # SOCKS 5: a greeting, perhaps a password, and the request.
                self._server.sendall(said := self._client.recv(1024))
                self._client.sendall(self._server.recv(1024))
                if said.startswith(b"\x05\x01\x00") and said[3:]:
                    self._may_connect = False
                    return self.hold()
            return None
        elif not first.isupper() or first == b"SSH":
            return self._refuse() if first else None
        requests = self._stack.enter_context(self._client.makefile("rb"))
        while self._answer(requests):
            pass
        return None

    def _start_tls(self) -> None:
        authority = self._gateway.authority

        def choose(connection: ssl.SSLObject, name: str | None, _: object) -> None:
            self._host, trusted = name or self._host, True
            for context in authority.upstream, ssl._create_unverified_context():
                with suppress(OSError):
                    plain, self._connected = self._server, None
                    try:
                        self._connected = self._stack.enter_context(
                            context.wrap_socket(plain, server_hostname=self._host)
                        )
                    except ssl.SSLCertVerificationError:  # The program decides whether that matters, as it would have.
                        trusted = False
                if trusted:
                    break
            self._may_connect = False
            connection.context = authority.context_for(self._host, trusted)

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.sni_callback = choose
        self._client = self._stack.enter_context(context.wrap_socket(self._client, server_side=True))

    def _answer(self, requests: BufferedReader) -> bool:
        """Deals with one request, and tells whether another may follow."""
        head = requests.readline(2**16)
        if not (request := _REQUEST.fullmatch(head)):
            if head:
                self._refuse()
            return False
        head += _rest_of_head(requests)
        if _header(head, b"expect"):
            self._client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        body = _body(requests, head)
        if request[1] == b"CONNECT":
            self._server.sendall(head)
            self._client.sendall(_rest_of_head(self._server.makefile("rb")))
            host, _, port = request[2].decode().rpartition(":")
            self._host, self._port = host.strip("[]"), int(port)
            self._client, self._connected = (_plain(end, self._stack) for end in (self._client, self._server))
            self._may_connect = False
            self.hold()
            return False
        host = _header(head, b"host").rpartition("@")[2] or self._host
        allowed = {host, host.partition(":")[0], f"{host}:{self._port}"} & {*self._gateway.allowed}
        if body is not None and (allowed or (_ASKS.search(head + body) and _header(head, b"upgrade") in ("", "h2c"))):
            self._server.sendall(head + body)
            return self._relay()
        self._gateway.tell(f"Requests that write to {host} were answered without being sent")
        self._client.sendall(_acknowledgement(head))
        return request[0].rstrip().endswith(b"1") and _header(head, b"connection") != "close"

    def _relay(self) -> bool:
        """Copies the response. A client sends its next request only once it has all of that."""
        self._server.settimeout(None)
        while self._server in select.select([self._server, self._client], [], [])[0]:
            if not (data := self._server.recv(2**20)):
                return False
            self._client.sendall(data)
        return True

    def _refuse(self) -> None:
        self._gateway.tell(f"A connection to {self._host}:{self._port} that was not HTTP was closed")


def _plain(connection: socket.socket, stack: ExitStack) -> socket.socket:
    """A socket for what goes inside TLS. With an HTTPS proxy that is TLS again, and sockets do not nest."""
    if not isinstance(connection, ssl.SSLSocket):
        return connection
    inside, ours = socket.socketpair()
    ends = {connection: ours, ours: connection}

    def copy() -> None:
        with suppress(OSError, ValueError), ours:
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(2**16):
                ends[ready].sendall(data)

    copying = threading.Thread(target=copy, daemon=True)
    copying.start()
    stack.callback(copying.join, _SECONDS)  # The connection stays open until all has been sent.
    return stack.enter_context(inside)


def _acknowledgement(head: bytes) -> bytes:
    """An empty success, in the form that the clients of S3 and Azure insist on where the request is theirs."""
    reply, kind = (_XML, b"xml") if re.search(rb"(?i)\nx-(amz|ms)-", head) else (b"{}", b"json")
    status = {b"PUT": 201, b"DEL": 202}.get(head[:3], 200) if b"\nx-ms-" in head.lower() else 200
    fields = b'Content-Type: application/%s\r\nContent-Length: %d\r\nETag: "0"' % (kind, len(reply))
    return b"HTTP/1.1 %d OK\r\n%s\r\n\r\n%s" % (status, fields, reply)


def _rest_of_head(stream: BufferedReader) -> bytes:
    head = b""
    while (line := stream.readline(2**16)).strip():
        head += line
    return head + line


def _header(head: bytes, name: bytes) -> str:
    found = re.search(rb"(?im)^%s:(.*)" % name, head)
    return found[1].strip().decode("latin-1").lower() if found else ""


def _body(requests: BufferedReader, head: bytes) -> bytes | None:
    """As it was sent. None if it is too long to be a query, and so was not kept."""
    body = bytearray()

    def take(size: int) -> None:
        while size > 0 and (data := requests.read(min(size, _LARGEST_QUERY))):
            body.extend(data if len(body) <= _LARGEST_QUERY else b"")
            size -= len(data)

    if "chunked" in _header(head, b"transfer-encoding"):
        while size := int((line := requests.readline(1024)).partition(b";")[0], 16):
            body.extend(line)
            take(size + 2)
        body.extend(line + _rest_of_head(requests))
    else:
        take(int(_header(head, b"content-length") or 0))
    return bytes(body) if len(body) <= _LARGEST_QUERY else None
