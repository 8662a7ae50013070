"""What the API server makes of a Benchmark, before any operator sees it."""

from pathlib import Path

import pytest
import yaml

from tests.cluster.release import benchmark, install_crd
from tests.lab.cluster import kubectl

EXAMPLES = sorted((Path(__file__).parents[2] / "manifests/examples").glob("[0-9]*.yaml"))
ONE = {"name": "one", "image": "registry.invalid/tuning:1"}
BAD = [
    ({"decision": {"threshold": "fast"}}, "spec.decision.threshold"),
    ({"decision": {"maxRuns": 0}}, "spec.decision.maxRuns"),
    ({"decision": {"threshhold": "1%"}}, "spec.decision.threshhold"),
    ({"variants": [ONE | {"package": ["torch"]}]}, "spec.variants[].package"),
    ({"workload": {"dataset": {"replication": 0}}}, "spec.workload.dataset.replication"),
    ({"workload": {"gpus": "many"}}, "spec.workload.gpus"),
    ({"workload": {"trainer": "command"}}, "workload.command and `trainer: command` go together"),
    ({"workload": {"skipTrainIterationRange": ["2-4"]}}, "skipTrainIterationRange needs"),
    ({"variants": []}, "spec.variants"),
    ({"variants": [{"name": "one"}]}, "spec.variants[0].image"),
    ({"variants": [ONE, ONE]}, "spec.variants[1]: Duplicate"),
    ({"variants": [ONE | {"python": "/usr/bin/python"}]}, "spec.variants[0].python"),
    ({"backend": "local"}, "spec.backend"),
    ({"backend": "slurm"}, "spec.backend"),
    ({"sweep": {}, "bisect": {}}, "a sweep or a bisection"),
]


@pytest.fixture(scope="module", autouse=True)
def _crd(lab):
    install_crd()


def test_oc_apply_refuses_a_bad_spec_and_names_the_field():
    for spec, named in BAD:
        document = benchmark("bad", **{"variants": [ONE]} | spec)
        refused = kubectl("apply", "--dry-run=server", "-f", "-", input=document, check=False, program="oc")
        assert refused.returncode == 1 and named in refused.stderr, (spec, refused.stderr)


def test_the_examples_are_stored_as_written(namespace):
    assert len(EXAMPLES) == 5
    namespace.oc("apply", *(f"--filename={path}" for path in EXAMPLES))
    written = [yaml.safe_load(path.read_text()) for path in EXAMPLES]
    stored = {found["metadata"]["name"]: found["spec"] for found in namespace.get("bench")}
    assert stored == {document["metadata"]["name"]: document["spec"] for document in written}


def test_a_spec_is_frozen_even_in_its_free_form_parts(namespace):
    two = ONE | {"name": "two"}
    spec = {"variants": [ONE, two], "matrix": {"gpus": [1, 2]}, "workload": {"args": {"a": [1]}}, "podTemplate": {}}
    namespace.apply(benchmark("frozen", **spec))
    namespace.oc("label", "benchmark/frozen", "team=tuning")
    for change in (
        {"variants": [two, ONE]},
        {"matrix": {"gpus": [1, 4]}},
        {"workload": {"args": {"a": [2]}}},
        {"podTemplate": {"hostPID": True}},
    ):
        refused = namespace.oc("apply", "-f", "-", input=benchmark("frozen", **spec | change), check=False)
        assert "cannot be changed" in refused.stderr, (change, refused.stderr)
