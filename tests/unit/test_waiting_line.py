import os
import threading
import time

import pytest

from fms_perf.engine import waiting_line
from fms_perf.spec import files


class Blocked(Exception):
    pass


def spec(pool=None, **fields):
    template = {"nodeSelector": {"pool": pool}} if pool else {}
    variants = [{"name": "a", "image": "registry.invalid/tuning:1"}]
    return files.validate({"spec": {"variants": variants, "podTemplate": template, **fields}}).spec


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(waiting_line, "POLL_SECONDS", 0.01)


def give_up(ahead):
    raise Blocked(ahead)


def ahead_of(results, place, wanted):
    try:
        with waiting_line.wait_for_turn(results, place, place, wanted, give_up):
            return None
    except Blocked as blocked:
        return str(blocked)


def test_only_those_that_could_share_a_node_wait(tmp_path):
    with waiting_line.wait_for_turn(tmp_path, "2", "a100", spec("a100"), give_up):
        assert ahead_of(tmp_path, "3", spec("h100")) is None
        for rival in spec(), spec("a100"), spec("h100", matrix={"podTemplate.nodeSelector.pool": ["h100", "a100"]}):
            assert ahead_of(tmp_path, "3", rival) == "a100"
        assert ahead_of(tmp_path, "1", spec()) == "a100"
    assert ahead_of(tmp_path, "3", spec()) is None


def test_those_that_wait_go_in_order_and_one_at_a_time(tmp_path):
    happened, threads = [], []

    def work(place, queued):
        with waiting_line.wait_for_turn(tmp_path, place, place, spec(), lambda _: queued.set()):
            happened.append(place)
            time.sleep(0.03)
            happened.append(place)

    with waiting_line.wait_for_turn(tmp_path, "0", "0", spec(), give_up):
        for place in "312":
            threads.append(threading.Thread(target=work, args=(place, queued := threading.Event())))
            threads[-1].start()
            assert queued.wait(60)
    for thread in threads:
        thread.join()
    assert "".join(happened) == "112233"


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_killed_holder_keeps_its_turn_for_a_while(tmp_path, comes_back):
    (tmp_path / ".turns").mkdir()
    ticket = tmp_path / ".turns/2.json"
    ticket.write_text(waiting_line.Waiter(name="killed", nodes={}, running=True).model_dump_json())
    assert ahead_of(tmp_path, "1", spec()) == "killed"
    if comes_back:
        assert ahead_of(tmp_path, "2", spec()) is None
    else:
        os.utime(ticket, (0, time.time() - waiting_line.LEASE_SECONDS - 1))
    assert ahead_of(tmp_path, "1", spec()) is None
