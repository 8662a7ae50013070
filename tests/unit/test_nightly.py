"""Nights, with the real decision rule and store. The registry is a dict, and an image's step time is known."""

import hashlib
import os
import random
import time
from dataclasses import replace
from fnmatch import fnmatchcase

import pytest

from fms_perf import decide, store
from fms_perf.clients import registry
from fms_perf.controller.metrics import Collector
from fms_perf.engine import candidates
from fms_perf.errors import RunError, UsageError
from fms_perf.nightly import night, retention
from fms_perf.result.bisection import Bisection
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result
from fms_perf.spec import files
from tests.webhook import Webhook

REPOSITORY = "registry.invalid/tuning"


def template(**spec):
    variants = [{"name": side, "image": side} for side in ("baseline", "candidate")]
    return files.validate({"metadata": {"name": "n"}, "spec": {"repository": REPOSITORY, "variants": variants, **spec}})


class World:
    def __init__(self, results):
        self.results, self.tags, self.step_times, self.measured = results, {}, {}, []
        self.noise = random.Random(0)

    def push(self, tag, step_time, date=None):
        digest = "sha256:" + hashlib.sha256(repr(step_time).encode()).hexdigest()
        self.step_times[f"{REPOSITORY}@{digest}"] = step_time
        self.tags[tag] = registry.Tag(tag, digest, time.time() if date is None else date)

    def pin(self, reference):
        named = registry.parse(reference)
        return f"{REPOSITORY}@{named.digest or self.tags[named.tag].digest}"

    def list_tags(self, repository, pattern="*"):
        return sorted((tag for tag in self.tags.values() if fnmatchcase(tag.name, pattern)), key=lambda tag: tag.time)

    def measure(self, benchmark):
        self.measured.append(benchmark)
        result = self._bisection() if benchmark.spec.bisect else self._comparison(*benchmark.spec.variants)
        with store.open_run(self.results, benchmark) as run:
            run.finish(result := result.model_copy(update={"run": run.id}), "")
        return result

    def _bisection(self):
        return Result(verdict="regression", bisection=Bisection(summary="transformers did it."))

    def _comparison(self, old, new):
        if self.step_times[new.image] is None:
            return Result(verdict="inconclusive", error="no GPU was free")
        times = [[self.step_times[side.image] * self.noise.gauss(1, 0.002) for _ in range(5)] for side in (old, new)]
        found = decide(*times)
        metrics = {"step_time": MetricChange(baseline=1, candidate=1, change=found.change, verdict=found.verdict)}
        return Result.of(
            [Comparison(baseline=old.name, candidate=new.name, verdict=found.verdict, pairs=5, metrics=metrics)]
        )


@pytest.fixture
def world(tmp_path, monkeypatch):
    world = World(tmp_path)
    monkeypatch.setattr(registry, "pin", world.pin)
    monkeypatch.setattr(registry, "tags", world.list_tags)
    return world


@pytest.fixture
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture
def job(world, webhook):
    """After its first night, which accepted an image of 1 s a step."""
    job = night.Nightly(template(), world.results, world.measure, webhook.url)
    world.push("release", 1.0)
    assert job.run("release") is None and world.measured == []
    return job


def test_five_small_steps_add_up_to_an_alarm_and_accepting_ends_it(world, job, webhook):
    verdicts = []
    for step in range(1, 6):
        world.push("release", 1.02**step)
        verdicts.append(job.run("release").verdict)
    assert (verdicts[0], verdicts[-1]) == ("unchanged", "regression")
    assert len({benchmark.spec.variants[0].image for benchmark in world.measured}) == 1
    assert len(webhook.messages) == verdicts.count("regression")

    world.push("release", 2.0)  # after the alarm, and never measured: it must not be accepted along with it
    assert world.step_times[night.accept(job.folder, None).reference] == 1.02**5
    assert job.run("release").verdict == "regression"
    night.accept(job.folder, "release")
    assert job.run("release") is None


def test_a_skipped_night_keeps_the_verdict_and_does_not_notify_again(world, job, webhook):
    world.push("release", 1.5)
    world.push("other-name", 1.5)
    assert [job.run(tag).exit_code for tag in ("release", "release", "other-name")] == [1, 1, 1]
    assert len(world.measured) == len(webhook.messages) == 1


def test_a_rollback_ends_the_alarm(world, job):
    def alarms():
        verdicts = next(Collector(world.results, list).collect()).samples
        return [sample.labels["verdict"] for sample in verdicts if sample.value]

    world.push("release", 1.5)
    job.run("release")
    assert alarms() == ["regression"]
    world.push("release", 1.0)
    assert job.run("release") is None and alarms() == []


def test_a_changed_spec_is_measured(world, job):
    world.push("release", 1.001)
    job.run("release")
    replace(job, template=template(workload={"gpus": 2})).run("release")
    assert [benchmark.spec.workload.gpus for benchmark in world.measured] == [1, 2]


def test_a_night_that_could_not_run_is_tried_again(world, job, webhook):
    world.push("release", None)
    assert [job.run("release").exit_code for _ in range(2)] == [3, 3]
    assert len(world.measured) == 2 and webhook.messages == []


def test_a_message_that_was_not_delivered_goes_out_the_next_night(world, job, webhook, caplog):
    world.push("release", 1.5)
    webhook.status = 500
    assert job.run("release").exit_code == 1
    with Webhook() as closed:
        pass
    assert replace(job, webhook_url=closed.url).run("release").exit_code == 1
    webhook.status = 200
    job.run("release")
    assert len(world.measured) == len(webhook.messages) == 1
    assert "HTTP 500" in caplog.text and "not reached" in caplog.text and "secret-path" not in caplog.text


def test_a_configured_baseline_is_pinned_once_and_yields_to_accept(world, job):
    def baseline_after(configured):
        job.run("release", configured)
        return world.step_times[world.measured[-1].spec.variants[0].image]

    for tag, step_time in ("stable", 1.1), ("release", 1.2), ("known", 1.3), ("other", 1.4):
        world.push(tag, step_time)
    assert baseline_after("stable") == 1.1
    world.push("stable", 1.15)
    assert baseline_after("stable") == 1.1
    night.accept(job.folder, "known")
    assert baseline_after("stable") == 1.3
    assert baseline_after("other") == 1.4


def test_a_damaged_baseline_is_never_replaced_by_the_candidate(world, job):
    (job.folder / "baseline.json").write_text("{")
    world.push("release", 1.5)
    with pytest.raises(RunError, match="fms-perf accept IMAGE"):
        job.run("release")
    world.push("good", 1.0)
    night.accept(job.folder, f"{REPOSITORY}:good")
    assert job.run("release").verdict == "regression"


def test_a_pattern_takes_the_newest_match_and_never_guesses(world, job):
    for date, tag in enumerate(["v9", "v10", "rocm"]):
        world.push(tag, 1.001 + date / 1000, date)
    assert job.run("v*").comparisons[0].candidate.startswith("v10@")
    world.push("v11", 1.01, date=1)
    outside_the_tag = dict.fromkeys(["registry.invalid/*:v1", "registry.invalid:5000/tun*"], "only the tag")
    for pattern, problem in ({"v*": "same date", "w*": "No tag"} | outside_the_tag).items():
        with pytest.raises(UsageError, match=problem):
            job.run(pattern)


def test_a_regression_is_bisected_once_over_the_matching_tags(world, job, webhook):
    for tag, step_time in ("v2", 1.01), ("rocm", 9.0), ("v3", 1.5), ("v4", 1.51):
        world.push(tag, step_time)
    job = replace(job, bisect=True)
    job.run("v*")
    job.run("v*")
    _, search = world.measured
    assert [variant.image for variant in search.spec.variants[1:-1]] == [f"{REPOSITORY}:v2", f"{REPOSITORY}:v3"]
    [message] = webhook.messages
    assert "step time +5" in message["text"] and "transformers did it" in message["text"]


@pytest.mark.parametrize("failure", [RunError("<!channel> no tags"), KeyboardInterrupt()])
def test_the_alarm_goes_out_whatever_becomes_of_the_bisection(world, job, webhook, failure, monkeypatch):
    def fail(_):
        raise failure

    monkeypatch.setattr(candidates, "with_candidates", fail)
    world.push("release", 1.5)
    try:
        assert replace(job, bisect=True).run("release").exit_code == 1
    except KeyboardInterrupt:
        assert night.last_night(job.folder).bisection is None
    [message] = webhook.messages
    assert "regression" in message["text"] and "<" not in message["text"]


def test_only_the_logs_of_old_finished_runs_are_pruned(tmp_path):
    for name in "old", "recent", "unfinished":
        with store.open_run(tmp_path, template(), name) as run:
            for suffix in "0.log", "json":
                (run.trial_folder / f"trial.{suffix}").touch()
            if name != "unfinished":
                run.finish(Result(), "")
        for path in run.path.rglob("*") if name != "recent" else ():
            os.utime(path, (0, 0))
    before = set(tmp_path.rglob("*"))
    assert retention.prune_logs(tmp_path, 3600) == 1
    assert before - set(tmp_path.rglob("*")) == {tmp_path / "n/old/trials/trial.0.log"}
