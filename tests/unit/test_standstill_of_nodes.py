"""A job of several nodes has hung only when none of them makes progress."""

import pytest

from fms_perf.backends.base import State
from fms_perf.engine.rounds import _Follower
from fms_perf.protocol import MARK, Exit, Standstill
from tests.fake_backend import FakeJob

STILL = Standstill("It made no progress.")


@pytest.mark.parametrize(
    ("other", "outcome"),
    [([], None), ([STILL, Standstill()], None), ([STILL], "timed-out"), ([Exit(0)], "timed-out")],
    ids=["works", "went on", "stands still", "has left"],
)
def test_a_node_may_wait_for_another_that_works(tmp_path, other, outcome):
    logs = [tmp_path / "0.log", tmp_path / "1.log"]
    for log, records in zip(logs, ([STILL], other), strict=True):
        log.write_text("".join(f"{MARK}{record.to_json()}\n" for record in records))
    follower = _Follower("job", None, FakeJob(logs, State("running"), None))
    follower.poll()
    assert (follower.state.outcome, STILL.message in follower.state.message) == (outcome, bool(outcome))
