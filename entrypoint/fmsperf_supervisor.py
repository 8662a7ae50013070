"""Runs the processes of one node, passes their records on to the log, and stops them."""

from __future__ import annotations

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from fmsperf_gpu import Sampler
from fmsperf_records import CHANNEL, MARK, emit, note, write

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


class Supervisor:
    def __init__(self, settings: dict[str, Any], sampler: Sampler) -> None:
        self.done = False
        self._settings = settings
        self._sampler = sampler
        self._path = Path(settings["folder"], "records")
        os.mkfifo(self._path)
        self._channel = os.open(self._path, os.O_RDWR)
        self._children: list[subprocess.Popen[bytes]] = []
        self._ranks: dict[str, set[int]] = defaultdict(set)
        self._local_ranks = 1
        self._waiting = False

    def start(self, command: list[str], env: dict[str, str]) -> None:
        prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None
        if prctl:
            prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # The workers of a launcher that dies become ours.
        child = subprocess.Popen(
            command,
            env={**env, CHANNEL: str(self._path)},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=(lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL)) if prctl else None,
        )
        self._children.append(child)

    def follow(self) -> int:
        """Returns the exit code once the trial has its steps, a process has failed, or all have ended."""
        for child in self._children:
            threading.Thread(target=self._await, args=(child,), daemon=True).start()
        running = len(self._children)
        for record in self._records():
            if record["kind"] == "exited":
                running -= 1
                if record["code"] and not (self.done and self._settings["workload"]["trainer"] != "command"):
                    return _explain(record["pid"], record["code"])
            self._track(record)
            if not running or (self._ranks["parked"] and self._all("parked", "detached")):
                break
        if not self._ranks["begin"] and not self._ranks["detached"]:
            note("no-probe", "The command ran no transformers Trainer that the probe could see, so it ran to its end.")
        return 0

    def stop(self) -> None:
        """Returns once nothing holds a device. Launchers go first, so that they do not report their workers."""
        for child in self._children:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
        for child in self._children:
            child.wait()
        # torchrun gives each worker a session of its own. A generation becomes ours as its parents die.
        while orphans := _children():
            for pid in orphans:
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            for pid in orphans:
                with suppress(OSError):
                    os.waitpid(pid, 0)

    def _records(self) -> Iterator[dict[str, Any]]:
        """Passes on all that arrives, and yields what is not a step."""
        rest = ""
        while True:
            *lines, rest = (rest + os.read(self._channel, 2**16).decode()).split("\n")
            records = [line[len(MARK) :] for line in lines if line.startswith(MARK)]
            write(*(text for text in records if not text.startswith('{"kind": "exited"')))
            for text in records:
                if not text.startswith('{"kind": "step"'):
                    with suppress(ValueError):  # Outside Linux, long writes of two ranks can mix.
                        yield json.loads(text)

    def _await(self, child: subprocess.Popen[bytes]) -> None:
        # Sent through the channel, so that it arrives after all that the process wrote.
        record = {"kind": "exited", "code": child.wait(), "pid": child.pid}
        os.write(self._channel, f"\n{MARK}{json.dumps(record)}\n".encode())

    def _track(self, record: dict[str, Any]) -> None:
        kind = record["kind"]
        if kind not in ("begin", "gate", "end", "parked", "detached"):
            return
        self._ranks[kind].add(record["rank"])
        if kind == "begin":
            self._local_ranks = max(1, record["world"] // self._settings["workload"]["nodes"])
        if self._settings["gate"] is not None and not self._waiting and self._all("gate", "end"):
            self._waiting = True
            emit("waiting")
        if not self.done and self._all("end"):
            self.done = True
            self._sampler.sample()
            emit("done")

    def _all(self, *kinds: str) -> bool:
        return len(set().union(*(self._ranks[kind] for kind in kinds))) >= self._local_ranks


def _children() -> list[int]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(ChildProcessError):
            if os.waitpid(int(process.name), os.WNOHANG) == (0, 0):
                found.append(int(process.name))
    return found


def _explain(pid: int, code: int) -> int:
    if code > 0:
        return code
    print(f"Signal {-code} ({signal.Signals(-code).name}) received by PID {pid}", file=sys.stderr, flush=True)
    return 128 - code
