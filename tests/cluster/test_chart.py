"""The chart and the example alert, through the programs that will read them."""

import json
import subprocess

import pytest
import requests
import yaml
from prometheus_client import CollectorRegistry, start_http_server

from fms_perf import store
from fms_perf.backends.kube import resources
from fms_perf.controller.guard import Allowed
from fms_perf.controller.metrics import Collector
from fms_perf.result.changes import MetricChange
from fms_perf.result.model import Comparison, Result
from fms_perf.spec import files
from tests.cluster.release import ROOT, benchmark
from tests.lab.cluster import kubectl, wait_until

CHART = ROOT / "charts/fms-perf"


def template(values, release="fms-perf", **options):
    return kubectl("template", release, CHART, "--values=-", input=values, program="helm", **options)


def rendered(values, **options):
    return {part["kind"]: part for part in yaml.safe_load_all(template(values, **options).stdout) if part}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"nightly": {"enable": True}}, "enable"),
        ({"nightly": {"enabled": True}}, "nightly.candidate"),
        ({"image": {"digest": "latest"}}, "digest"),
        ({"results": {"keepLogs": "90 days"}}, "keepLogs"),
    ],
)
def test_bad_values_are_refused_by_name(values, named):
    refused = template(values, check=False)
    assert refused.returncode and named in refused.stderr


def granted(values):
    return {
        (group, resource, verb)
        for rule in rendered(values)["Role"]["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    }


def test_the_role_has_what_the_backends_need_and_little_else():
    needed = {
        (resource.group, f"{resource.plural}/{part}".rstrip("/"), verb)
        for backend in resources.JOB_RESOURCES
        for resource, part, verbs in resources.permissions(backend)
        for verb in verbs
    }
    own = {("fms-perf.dev", "benchmarks", "list"), ("fms-perf.dev", "benchmarks", "watch")}
    own |= {("fms-perf.dev", "benchmarks/status", "patch"), ("", "events", "create")}
    optional = {("", "resourcequotas", "list"), ("", "limitranges", "list")}
    optional |= {("", "pods", "get")}
    optional |= {("trainer.kubeflow.org", "trainingruntimes", verb) for verb in ("create", "patch", "delete")}
    everything = granted({"allow": {"kubeflow": ["pytorchjobs", "trainjobs", "trainingruntimes"]}})
    assert everything == needed | own | optional
    assert granted({}) == {right for right in everything if "kubeflow" not in right[0]}


def test_the_default_operator_can_do_nothing_to_others_resources_that_an_editor_cannot(namespace):
    editor = f"--kubeconfig={namespace.member('edit')}"
    for group, resource, verb in granted({}):
        if group != "fms-perf.dev":
            name, _, part = resource.partition("/")
            question = "auth", "can-i", verb, f"{name}.{group}".rstrip("."), f"--subresource={part}"
            assert kubectl(editor, *question, check=False).stdout == "yes\n", (group, resource, verb)


def test_the_roles_that_reach_every_namespace_name_only_our_resources():
    roles = [part for part in yaml.safe_load_all(template({}).stdout) if part and part["kind"] == "ClusterRole"]
    assert {group for role in roles for rule in role["rules"] for group in rule["apiGroups"]} == {"fms-perf.dev"}


def test_every_option_at_once_is_valid_under_the_restricted_profile(namespace):
    values = {
        "crds": {"install": False},
        "image": {"repository": "registry.invalid/fms-perf", "digest": f"sha256:{'0' * 64}", "pullSecrets": ["pull"]},
        "results": {"accessMode": "ReadWriteMany", "storageClass": "nfs", "keepLogs": "90d"},
        "nightly": {"enabled": True, "candidate": "registry.invalid/tuning:v2.*", "baseline": "1.10", "bisect": True},
        "webhook": {"secret": "chat", "benchmarks": True},
        "prometheus": {"url": "https://prometheus.invalid"},
        "podSecurityContext": {"fsGroup": 1001},
        "registrySecret": "registry",
        "nodeSelector": {"pool": "cpu"},
        "tolerations": [{"key": "infra", "operator": "Exists"}],
    }
    parts = rendered(values, release="a" * 53)
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/warn=restricted")
    everything = {"apiVersion": "v1", "kind": "List", "items": list(parts.values())}
    assert namespace.kubectl("create", "--dry-run=server", "-f", "-", input=everything).stderr == ""
    arguments = parts["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"]
    allow = json.loads(next(word.removeprefix("--allow=") for word in arguments if word.startswith("--allow=")))
    assert allow.keys() == Allowed.model_validate(allow).model_dump().keys()


def test_the_example_alert_fires_in_prometheus(lab, tmp_path):
    runs = []
    for name, verdict in ("slower", "regression"), ("same", "unchanged"):
        metrics = {"step_time": MetricChange(baseline=1, candidate=1.5, change=0.5, verdict=verdict)}
        result = Result.of([Comparison(baseline='a"\n', candidate="b", verdict=verdict, pairs=3, metrics=metrics)])
        with store.open_run(tmp_path, files.validate(benchmark(name, variants=[{"name": "a"}]))) as run:
            run.finish(result, "")
        runs.append(run)
    (exported := CollectorRegistry()).register(Collector(tmp_path, lambda: runs))
    server, _ = start_http_server(0, "127.0.0.1", exported)
    rules = yaml.safe_load((ROOT / "manifests/examples/alert.yaml").read_text())["spec"]
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    scrape = {"job_name": "operator", "static_configs": [{"targets": [f"127.0.0.1:{server.server_port}"]}]}
    config = {"global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"}, "rule_files": ["rules.json"]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config | {"scrape_configs": [scrape]}))

    def alerts():
        try:
            return requests.get("http://127.0.0.1:19090/api/v1/alerts", timeout=30).json()["data"]["alerts"]
        except requests.RequestException:
            return []

    with subprocess.Popen(["prometheus", "--web.listen-address=127.0.0.1:19090"], cwd=tmp_path) as prometheus:
        try:
            [alert] = wait_until(alerts)
        finally:
            prometheus.terminate()
            server.shutdown()
    assert alert["annotations"]["summary"] == "slower found a regression."
