"""Lets the supervisor look at a few system calls of a trial before they go ahead, through seccomp.

It needs no privileges, so it works in a restricted pod, and holds for every program that the trial starts.
"""

from __future__ import annotations

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
import threading
from contextlib import suppress
from pathlib import Path
from typing import Callable, NamedTuple

from fmsperf.confinement.linux import call, in_a_child

_MACHINES = ("x86_64", "aarch64")
_OTHERS = {"audit": (0xC000003E, 0xC00000B7), "seccomp": (317, 277), "connect": (42, 203), "listen": (50, 201)}
WRITING = {
    **{"open": (2, 0), "openat": (257, 56), "creat": (85, 0), "truncate": (76, 45), "utimensat": (280, 88)},
    **{"chmod": (90, 0), "fchmodat": (268, 53), "link": (86, 0), "linkat": (265, 37), "mkdir": (83, 0)},
    **{"mkdirat": (258, 34), "rename": (82, 0), "renameat": (264, 38), "renameat2": (316, 276)},
}
"""The calls that change what their first path names, with their numbers on each machine that has them."""
REMOVING = {"unlink": (87, 0), "unlinkat": (263, 35), "rmdir": (84, 0)}
_FLAGS_AT = {"openat": 2, "open": 1}
_UNIX_ADDRESS_BYTES = 32, 110
"""An address longer than the first and at most the second is a Unix socket's. A loader connects to one for each batch,
and Python takes a connect that a signal interrupts while we look at it for one that has succeeded."""
_LOAD, _IF_EQUAL, _IF_ABOVE, _IF_ANY, _RETURN = 0x20, 0x15, 0x25, 0x45, 0x06
_ALLOW, _NOTIFY, _REFUSE = 0x7FFF0000, 0x7FC00000, 0x50000 | errno.ENOSYS
_RECEIVE, _SEND = 0xC0502100, 0xC0182101
_NO_NEW_PRIVILEGES = 38
_FULL_SPEED, _NEW_LISTENER = 4, 8
"""Without the first, kernels before 5.16 turn on a costly mitigation for a filtered process."""


class Call(NamedTuple):
    name: str
    pid: int
    arguments: tuple[int, ...]

    def read(self, address: int, size: int) -> bytes:
        with Path(f"/proc/{self.pid}/mem").open("rb", buffering=0) as memory:
            return os.pread(memory.fileno(), size, address)

    def write(self, address: int, data: bytes) -> None:
        with Path(f"/proc/{self.pid}/mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), data, address)

    def descriptor(self) -> Path:
        """Of the first argument."""
        number = ctypes.c_int(self.arguments[0]).value
        return Path(f"/proc/{self.pid}", f"fd/{number}" if number >= 0 else "cwd")

    def path(self) -> Path:
        is_at = self.name.endswith(("at", "at2")) and self.name != "creat"
        name = os.fsdecode(self.read(self.arguments[is_at], 4096).partition(b"\0")[0])
        return (self.descriptor() if is_at else Path(f"/proc/{self.pid}/cwd")).readlink() / name

    def empties(self) -> bool:
        flags = self.arguments[_FLAGS_AT[self.name]] if self.name in _FLAGS_AT else 0
        return self.name == "creat" or bool(flags & os.O_TRUNC)


Handlers = dict[str, Callable[[Call], None]]


class Watch:
    """A call goes ahead when its handler returns, and fails with the error that it raises."""

    def __init__(self, handlers: Handlers) -> None:
        if os.uname().machine not in _MACHINES:
            raise OSError(f"the system calls of {os.uname().machine} are not known")
        self._numbers = {
            name: each[_MACHINES.index(os.uname().machine)] for name, each in {**_OTHERS, **WRITING, **REMOVING}.items()
        }
        self._handlers = {name: handler for name, handler in handlers.items() if self._numbers[name]}
        self._ours, self._theirs = socket.socketpair()
        self._program = b"".join(struct.pack("HBBI", *instruction) for instruction in self._instructions())
        in_a_child(self.enter)  # An error between fork and exec would lose its reason.
        threading.Thread(target=self._accept, daemon=True).start()

    def enter(self) -> None:
        call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        code = ctypes.create_string_buffer(self._program)
        program = struct.pack("HP", len(self._program) // 8, ctypes.addressof(code))
        listener = call("syscall", self._numbers["seccomp"], 1, _FULL_SPEED | _NEW_LISTENER, program)
        socket.send_fds(self._theirs, [b"."], [listener])

    def _instructions(self) -> list[tuple[int, int, int, int]]:
        program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, self._numbers["audit"]), (_RETURN, 0, 0, _REFUSE)]
        program.append((_LOAD, 0, 0, 0))
        for name in self._handlers:
            steps = [(_RETURN, 0, 0, _NOTIFY)]
            if name in _FLAGS_AT:  # Only where it may write to a file that exists.
                tests = [(_IF_ANY, 2, 0, os.O_EXCL), (_IF_ANY, 0, 1, os.O_WRONLY | os.O_RDWR)]
                steps = [(_LOAD, 0, 0, 16 + 8 * _FLAGS_AT[name]), *tests, *steps, (_RETURN, 0, 0, _ALLOW)]
            elif name == "connect":
                tests = [(_IF_ABOVE, 1, 0, length) for length in reversed(_UNIX_ADDRESS_BYTES)]
                steps = [(_LOAD, 0, 0, 16 + 8 * 2), *tests, *steps, (_RETURN, 0, 0, _ALLOW)]
            program += [(_IF_EQUAL, 0, len(steps), self._numbers[name]), *steps]
        return [*program, (_RETURN, 0, 0, _ALLOW)]

    def _accept(self) -> None:
        while listeners := socket.recv_fds(self._ours, 1, 1)[1]:
            threading.Thread(target=self._answer, args=listeners, daemon=True).start()

    def _answer(self, listener: int) -> None:
        names, waiting = {number: name for name, number in self._numbers.items()}, select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            with suppress(OSError):  # The caller has been killed, or interrupted.
                ticket, pid, _, number, _, _, *arguments = struct.unpack(
                    "QIIiIQ6Q", fcntl.ioctl(listener, _RECEIVE, bytes(80))
                )
                refusal = 0
                try:
                    self._handlers[names[number]](Call(names[number], pid, tuple(arguments)))
                except Exception as error:
                    refusal = getattr(error, "errno", None) or errno.EPERM
                fcntl.ioctl(listener, _SEND, struct.pack("QqiI", ticket, 0, -refusal, not refusal))
