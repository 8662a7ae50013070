"""Decides where a trial's TCP connections go: straight to its own processes, and to all others through the gateway."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from fmsperf.confinement.gateway import Gateway
from fmsperf.confinement.syscalls import Call
from fmsperf.workload.processes import Group

Address = tuple[str, int]
_LISTENING, _DNS = "0A", 53


class Connections:
    """`allowed` are hosts, each with or without a port, that the trial may reach as it likes."""

    def __init__(self, scratch: Path, group: Group, allowed: list[str]) -> None:
        self._gateway = Gateway(scratch, allowed)
        self._allowed = allowed
        self._peers = _meet(group) if group.nodes > 1 else set()
        self._own: set[int] = set()
        """The inodes of the sockets on which the trial listens."""
        self._detours: dict[Address, int] = {}

    def on_listen(self, call: Call) -> None:
        self._own.add(call.descriptor().stat().st_ino)

    def on_connect(self, call: Call) -> None:
        if not os.getxattr(call.descriptor(), "system.sockprotoname").startswith((b"TCP", b"MPTCP")):
            return
        raw = call.read(call.arguments[1], 24)
        family, port = int.from_bytes(raw[:2], sys.byteorder), int.from_bytes(raw[2:4], "big")
        if family not in (socket.AF_INET, socket.AF_INET6):
            return
        host = _plain(raw[4:8] if family == socket.AF_INET else raw[8:24])
        if port == _DNS or host in self._peers or self._is_own(host, port) or self._is_allowed(host, port):
            return
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((host, port))  # This sends nothing. Without a route, the caller tries its next address.
        if (host, port) not in self._detours:
            self._detours[host, port] = self._open_detour((host, port))
        loopback = socket.inet_aton("127.0.0.1")
        address = loopback if family == socket.AF_INET else bytes(14) + b"\xff\xff" + loopback
        call.write(call.arguments[1] + 2, self._detours[host, port].to_bytes(2, "big") + address)

    def _is_own(self, host: str, port: int) -> bool:
        """Also where nothing listens yet, as when a rank is early. A server of the user's on this machine is not."""
        try:
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM) as local:
                local.bind((host, 0))
        except OSError:
            return host.startswith("fe80:")  # A link's own addresses, which only collectives use, need their scope.
        rows = [line.split() for line in _table("tcp", "tcp6").splitlines() if f":{port:04X} " in line]
        return {int(row[9]) for row in rows if row[3] == _LISTENING and row[1].endswith(f":{port:04X}")} <= self._own

    def _is_allowed(self, host: str, port: int) -> bool:
        for name in self._allowed:
            with suppress(OSError):
                found = socket.getaddrinfo(name.removesuffix(f":{port}").strip("[]"), port)
                if host in {address[0] for *_, address in found}:
                    return True
        return False

    def _open_detour(self, destination: Address) -> int:
        listener = socket.create_server(("127.0.0.1", 0))
        self._own.add(os.fstat(listener.fileno()).st_ino)

        def accept() -> None:
            while True:
                arguments = listener.accept()[0], destination
                threading.Thread(target=self._gateway.serve, args=arguments, daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return int(listener.getsockname()[1])


def _plain(packed: bytes) -> str:
    address = ipaddress.ip_address(packed)
    return str(getattr(address, "ipv4_mapped", None) or address)


def _table(*names: str) -> str:
    return "".join(path.read_text() for name in names if (path := Path("/proc/net", name)).exists())


def _meet(group: Group) -> set[str]:
    """The addresses of the trial's nodes on all their networks. They are exchanged on the port that torch uses next."""
    own = re.findall(r"([\d.]+)\n\s+/32 host LOCAL", _table("fib_trie"))
    own += [_plain(bytes.fromhex(line[:32])) for line in _table("if_inet6").splitlines()]
    known = " ".join(own)
    if group.node == 0:
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        with socket.create_server(("", group.port), family=family, dualstack_ipv6=both) as server:
            others = [server.accept()[0] for _ in range(group.nodes - 1)]
        known = " ".join([known, *(other.makefile().readline().strip() for other in others)])
        for other in others:
            with other:
                other.sendall(f"{known}\n".encode())
        return set(known.split())
    while True:  # The trial's timeout ends this.
        with suppress(OSError), socket.create_connection((group.address, group.port)) as first:
            first.sendall(f"{known}\n".encode())
            if addresses := first.makefile().readline().split():
                return set(addresses)
        time.sleep(0.2)
