"""Measurements that could disturb each other take turns, in the order in which they were asked for.

The queue is a folder on the results volume, so the operator and the nightly job share it. A place in it is a lease:
it outlasts a restart of its holder, whose jobs are still running, and lapses if the holder does not come back.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from fms_perf import store
from fms_perf.backends.kube.pods import normalised
from fms_perf.spec import matrix
from fms_perf.spec.benchmark import Spec
from fms_perf.trial import Record

LEASE_SECONDS = 120
"""Long enough for a pod to be replaced."""
POLL_SECONDS = 0.5


class Waiter(Record):
    name: str
    nodes: dict[str, Any]
    """The labels that every node that it may use has."""
    running: bool = False

    def may_share_nodes(self, other: Waiter) -> bool:
        return all(other.nodes.get(label, value) == value for label, value in self.nodes.items())


@contextmanager
def wait_for_turn(results: Path, place: str, name: str, spec: Spec, waiting: Callable[[str], None]) -> Iterator[None]:
    """Holds the turn. `place` sorts by time. Until then `waiting` is told who is ahead, and may raise to give up."""
    path = results / ".turns" / f"{place}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    over = threading.Event()
    threading.Thread(target=_renew, args=(path, over), daemon=True).start()
    try:
        waiter = Waiter(name=name, nodes=_node_labels(spec))
        if not _unexpired(path):
            store.write(path, waiter.model_dump_json())
            time.sleep(POLL_SECONDS)  # an operator that starts takes up all its Benchmarks at once, in no order
        while ahead := _take_turn(path, waiter):
            waiting(ahead.name)
            time.sleep(POLL_SECONDS)
        yield
    finally:
        over.set()
        path.unlink(missing_ok=True)


def _take_turn(path: Path, waiter: Waiter) -> Waiter | None:
    """Takes the turn, or returns a waiter that is in the way."""
    with FileLock(path.with_name("lock")):
        own = _unexpired(path)
        if own and own.running:
            return None
        rivals = (
            other
            for place in sorted(path.parent.glob("*.json"))
            if (other := _unexpired(place)) and (other.running or place < path) and other.may_share_nodes(waiter)
        )
        rival = next(rivals, None)
        if not rival or not own:
            store.write(path, waiter.model_copy(update={"running": not rival}).model_dump_json())
        return rival


def _unexpired(path: Path) -> Waiter | None:
    with suppress(FileNotFoundError):
        if path.stat().st_mtime < time.time() - LEASE_SECONDS:
            path.unlink()
    return store.read(path, Waiter)


def _renew(path: Path, over: threading.Event) -> None:
    while not over.is_set():
        with suppress(OSError):
            os.utime(path)
        over.wait(LEASE_SECONDS / 12)


def _node_labels(spec: Spec) -> dict[str, Any]:
    specs = [spec, *(cell.spec for cell in matrix.expand(spec))]
    first, *rest = (normalised(each.pod_template)["spec"].get("nodeSelector") or {} for each in specs)
    return {label: value for label, value in first.items() if all(other.get(label) == value for other in rest)}
