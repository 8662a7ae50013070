"""A Benchmark's status and events. The status is written only on change, and an event only when its reason changes."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from fms_perf import redaction, units
from fms_perf.backends.kube.client import ApiError, Cluster
from fms_perf.backends.kube.resources import EVENTS, Object
from fms_perf.controller.fetch import BENCHMARKS
from fms_perf.nightly import summary
from fms_perf.report.text import plain
from fms_perf.result import order
from fms_perf.result.model import Result
from fms_perf.spec.status import Headline, Status

_LONGEST = 1024
"""Of an event's message."""
_HEADLINES = 20


class Gone(BaseException):
    """The Benchmark was deleted. Like an interrupt, this passes through the engine, which removes its jobs."""


def owner_reference(body: Object) -> Object:
    metadata = body["metadata"]
    return {
        "apiVersion": BENCHMARKS.api_version,
        "kind": BENCHMARKS.kind,
        "name": metadata["name"],
        "uid": metadata["uid"],
    }


def is_finished(body: Object) -> bool:
    return body.get("status", {}).get("state") in ("Complete", "Failed")


class Reporter:
    def __init__(self, cluster: Cluster, body: Object) -> None:
        self._cluster = cluster
        self._owner = owner_reference(body)
        self._generation: int = body["metadata"]["generation"]
        self._written: Object = body.get("status", {})
        self._progress: tuple[int, str] | None = None

    def waiting(self, ahead: str) -> None:
        self._progress = None
        self._write("Waiting", "Waiting", f"{ahead} is ahead of it, and the two could disturb each other.")

    def running(self, trials: int, message: str) -> None:
        if (trials, message) != self._progress:  # the engine reports many times a second
            self._write("Running", "Running", message, trials=trials)
            self._progress = trials, message

    def failed(self, reason: str, message: str) -> None:
        self._write("Failed", reason, message)

    def finished(self, result: Result, trials: int) -> None:
        figures = {"run": result.run, "trials": trials, "device_seconds": f"{result.device_seconds:.1f}"}
        if result.could_not_run:
            self._write("Failed", "CouldNotRun", summary.sentence(result), **figures)
            return
        comparisons = order.worst_first(result.comparisons)[:_HEADLINES]
        headlines = [
            Headline(
                baseline=comparison.baseline,
                candidate=comparison.candidate,
                cell=units.cell(comparison.cell)[:_LONGEST] or None,
                verdict=comparison.verdict,
                pairs=comparison.pairs,
                changes={name: summary.change(metric) for name, metric in comparison.metrics.items()},
            )
            for comparison in comparisons
        ]
        step_time = comparisons[0].metrics.get("step_time") if comparisons else None
        figures |= {"verdict": result.verdict, "change": step_time and units.percent(step_time.change)}
        self._write(
            "Complete",
            result.status.title(),
            summary.sentence(result),
            comparisons=headlines,
            **figures,
        )

    def _write(self, state: str, reason: str, message: str, **fields: Any) -> None:
        message = plain(redaction.masked(message))[:_LONGEST]
        regressed = {"Regression": True, "Improvement": False, "Unchanged": False, "Measured": False}.get(reason)
        holds = {"Complete": state == "Complete", "Failed": state == "Failed"}
        holds |= {"Finished": any(holds.values())}
        conditions = [
            self._condition(kind, "Unknown" if value is None else str(value), reason, message)
            for kind, value in (holds | {"Regressed": regressed}).items()
        ]
        fields |= {
            "state": state,
            "message": message,
            "conditions": conditions,
            "observed_generation": self._generation,
        }
        status = self._written | Status(**fields).model_dump(mode="json", exclude_none=True)
        if status == self._written:
            return
        self._patch(status)
        before, self._written = self._written, status
        if reason not in (condition["reason"] for condition in before.get("conditions", ())):
            self._event("Warning" if state == "Failed" or regressed else "Normal", reason, message)

    def _condition(self, kind: str, status: str, reason: str, message: str) -> Object:
        same = (old for old in self._written.get("conditions", ()) if (old["type"], old["status"]) == (kind, status))
        return {
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "lastTransitionTime": next((old["lastTransitionTime"] for old in same), _now()),
            "observedGeneration": self._generation,
        }

    def _patch(self, status: Object) -> None:
        # The uid keeps this status off a later Benchmark of the same name.
        patch = {"metadata": {"uid": self._owner["uid"]}, "status": status}
        try:
            if self._cluster.patch(BENCHMARKS, self._owner["name"], patch, "status") is None:
                raise Gone
        except ApiError as error:
            if "uid" in str(error).lower():
                raise Gone from None
            raise

    def _event(self, kind: str, reason: str, message: str) -> None:
        event = {
            "metadata": {"generateName": "fms-perf-"},
            "involvedObject": self._owner | {"namespace": self._cluster.namespace},
            "source": {"component": "fms-perf"},
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
            "count": 1,
        }
        with suppress(ApiError):  # events are a courtesy, and the status is written
            self._cluster.create(EVENTS, event | {"type": kind, "reason": reason, "message": message})


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
