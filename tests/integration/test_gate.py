"""`gate` and its comment, against a mock of GitHub."""

import json
import shlex
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from fms_perf.cli.app import execute
from fms_perf.clients.github import Comment
from fms_perf.errors import RunError, UsageError
from tests.commands import STANDIN, fms_perf, start
from tests.entry import eventually
from tests.github import GitHub


@pytest.fixture
def github():
    with GitHub() as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """The seconds that the client would have slept."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, time=time.time, time_ns=time.time_ns)
    monkeypatch.setattr("fms_perf.clients.github.time", clock)
    return slept


@pytest.mark.parametrize("token", ["workflow-token", "own-token"])
def test_each_gate_has_one_comment_among_many_and_leaves_a_copy_of_it_alone(github, token):
    pasted = {"user": {"login": "someone", "type": "User"}, "body": "<!-- fms-perf a 0 -->\nquoted"}
    github.comments += [{"id": 0, **pasted}, *({"id": n, **pasted, "body": "Hello"} for n in range(1, 130))]
    for gate, text in ("a", "first"), ("a b", "other"), ("a", "second"):
        assert Comment(github.pull_request, token, gate).write(text)
    assert [each["body"].split("\n")[1] for each in github.comments if "\n" in each["body"]] == [
        "quoted",
        "second",
        "other",
    ]


def test_a_run_for_an_earlier_push_does_not_replace_a_later_verdict(github):
    earlier, later = (Comment(github.pull_request, "own-token", "gate") for _ in range(2))
    assert [earlier.write("start"), later.write("start"), later.write("bad"), earlier.write("good")] == [1, 1, 1, 0]
    assert [each["body"].split("\n")[1] for each in github.comments] == ["bad"]


def test_a_long_report_is_cut_to_what_github_takes(github):
    Comment(github.pull_request, "own-token", "gate").write("The verdict\n\n" + "a row\n" * 20_000)
    assert github.written[0].endswith("The verdict\n\nThe rest is in the report.")


@pytest.mark.parametrize(
    ("address", "token", "message"),
    [
        ("12", "t", "must be an address"),
        ("http://github.invalid/a/b/pull/1", "t", "unencrypted"),
        ("https://github.invalid/a/b/pull/1", "", "must hold a token"),
    ],
)
def test_bad_settings_are_refused(address, token, message):
    with pytest.raises(UsageError, match=message):
        Comment(address, token, "gate")


def gate(github, *flags):
    return ["gate", sys.executable, sys.executable, "--flags", shlex.join(flags), "--pull-request", github.pull_request]


@pytest.mark.parametrize(("flag", "code", "cause"), [("--treshold=1%", 2, "treshold"), ("--dry-run", 3, "no result")])
def test_what_cannot_run_replaces_an_earlier_pass(github, tmp_path, flag, code, cause):
    Comment(github.pull_request, "own-token", "gate").write("unchanged")
    done = fms_perf(tmp_path, *gate(github, flag), "--verdict-file=verdict", env={"GITHUB_TOKEN": "own-token"})
    [comment] = github.comments
    assert (done.returncode, (tmp_path / "verdict").read_text()) == (code, "failed")
    assert "could not run" in comment["body"] and cause in comment["body"]
    assert "<error" in (tmp_path / "fms-perf-report/junit.xml").read_text()


def test_a_refused_comment_leaves_the_verdict_and_trials_never_see_the_token(github, tmp_path):
    command = f"sh -c 'echo token=$GITHUB_TOKEN.; exec \"$@\"' sh {STANDIN}"
    arguments = gate(github, "--command", command, "--max-runs=1", "--set=decision.steps=4")
    done = fms_perf(tmp_path, *arguments, env={"GITHUB_TOKEN": "read-only"})
    assert done.returncode == 4 and "Cannot comment" in done.stderr, done.stderr
    assert json.loads((tmp_path / "fms-perf-report/result.json").read_text())["verdict"] == "inconclusive"
    assert {"token=.\n" in log.read_text() for log in tmp_path.rglob("*.log")} == {True}


def test_passing_errors_are_waited_out_and_make_no_second_comment(github, pauses):
    faults = [(502, {}), (403, {"message": "You have exceeded a secondary rate limit"}, ("Retry-After", "30"))]
    # The first comment is made, although its answer is lost.
    github.fault = lambda request: request.command != "GET" and faults and request.answer() and faults.pop(0)
    assert Comment(github.pull_request, "own-token", "gate").write("the verdict")
    assert (len(github.comments), pauses) == (1, [1, 30])


def test_a_long_rate_limit_is_named_and_not_waited_for(github, pauses):
    limit = ("X-RateLimit-Remaining", "0"), ("X-RateLimit-Reset", str(int(time.time()) + 3000))
    github.fault = lambda request: (403, {"message": "API rate limit exceeded"}, *limit)
    with pytest.raises(RunError, match="rate limit") as caught:
        Comment(github.pull_request, "own-token", "gate").write("the verdict")
    assert "access" not in str(caught.value) and not pauses


def test_a_run_that_could_not_announce_itself_leaves_a_later_verdict_alone(github, pauses):
    earlier, later = (Comment(github.pull_request, "own-token", "gate") for _ in range(2))
    github.fault = lambda request: (502, {})
    with pytest.raises(RunError, match="502"):
        earlier.write("start")
    github.fault = lambda request: None
    assert later.write("bad") and not earlier.write("good")


def test_a_lasting_error_is_stated_in_the_report(github, tmp_path, pauses, monkeypatch):
    Comment(github.pull_request, "own-token", "gate").write("unchanged")
    github.fault = lambda request: (503, {})
    monkeypatch.setenv("GITHUB_TOKEN", "own-token")
    monkeypatch.chdir(tmp_path)
    assert execute(gate(github, "--treshold=1%")) == 2
    assert "may be for an earlier commit" in (tmp_path / "fms-perf-report/report.md").read_text()


def test_nobody_is_mentioned(github):
    Comment(github.pull_request, "own-token", "gate").write("@torch.compile failed (@team/all) in image@sha256:0")
    assert github.written[0].endswith("@\u200btorch.compile failed (@\u200bteam/all) in image@sha256:0")


def started_gate(github, folder):
    """With its trial running, and a lock that the trial holds for as long as it lives."""
    command = f"flock {folder}/lock sh -c 'touch {folder}/started; exec sleep 600'"
    process = start(folder, *gate(github, "--command", command), env={"GITHUB_TOKEN": "own-token"})
    eventually(lambda: (folder / "started").exists() or process.poll() is not None)
    return process


def test_a_cancelled_gate_stops_its_trial_and_reports_that_it_has_no_verdict(github, tmp_path):
    process = started_gate(github, tmp_path)
    process.send_signal(signal.SIGTERM)
    assert "Interrupted" in process.communicate()[1] and process.returncode == 130
    assert "was stopped" in github.written[1] and "inconclusive, which is" in github.comments[0]["body"]
    assert "did not reach its end" in (tmp_path / "fms-perf-report/report.md").read_text()


def test_a_killed_gate_takes_its_comparison_with_it(github, tmp_path):
    with started_gate(github, tmp_path) as process:
        process.kill()
    eventually(lambda: subprocess.run(["flock", "-n", tmp_path / "lock", "true"]).returncode == 0)
    eventually(lambda: list(tmp_path.rglob("interrupted.json")))
