"""Reading DCGM's series, and finding Prometheus, against mock servers."""

import dataclasses
import json
import time

import pytest

from fms_perf.backends.kube import client, monitoring
from fms_perf.backends.kube.checks import Checkup
from fms_perf.clients import gpu_metrics
from fms_perf.clients.prometheus import CA, Prometheus
from fms_perf.errors import RunError, UsageError
from fms_perf.spec import files
from fms_perf.trial import Placement, Slot, Trial
from tests.lab.servers import certificate, refusing, serve

PLACEMENT = Placement(pods=["a-master-0"], namespace="team", gpus=1, started=1000, finished=1100)
TRIAL = Trial(name="a", slot=Slot(variant="a"), placement=PLACEMENT)


def result(*series, **more):
    return 200, {"status": "success", "data": {"resultType": "matrix", "result": series}, **more}


def scraped(name, values, **labels):
    """A scrape every 15 s, from the trial's start."""
    samples = [[1000 + 15 * index, str(value)] for index, value in enumerate(values)]
    return {"metric": {"__name__": f"DCGM_FI_{name}", "UUID": "GPU-1", **labels}, "values": samples}


def read(*series, trial=TRIAL):
    with serve(lambda request: result(*series)) as server:
        series_read = gpu_metrics.series(Prometheus(server.url), trial)
    return {(one.gpu, one.quantity): dict(zip(one.times, one.values, strict=True)) for one in series_read}


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in CA, monitoring.TOKEN:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


def test_repeats_and_a_reading_from_before_the_steps_are_not_samples():
    series_read = read(
        scraped("DEV_GPU_UTIL", [0, 100, 100, 100, 100]), scraped("DEV_POWER_USAGE", [60, 300, 300, 310, 310])
    )
    assert series_read == {("GPU-1", "utilisation"): {1015: 1, 1045: 1}, ("GPU-1", "power"): {1015: 300, 1045: 310}}


def test_a_steady_gpu_gives_a_sample_for_each_collection():
    assert read(scraped("DEV_GPU_TEMP", [70] * 6)) == {("GPU-1", "temperature"): {1030: 70, 1060: 70}}


def test_blanks_are_left_out_and_never_become_zero():
    blanks = [1, 2147483634, 140737488355328, 9.223372036854776e18, "NaN", "+Inf"]
    series_read = read(scraped("DEV_GPU_TEMP", blanks), scraped("DEV_TOTAL_ENERGY_CONSUMPTION", range(0, 6000, 1000)))
    assert series_read == {("GPU-1", "energy"): {1015: 1, 1030: 2, 1045: 3, 1060: 4, 1075: 5}}


def test_a_mig_instance_has_its_own_name_and_utilisation():
    metrics = {"DEV_GPU_UTIL": [0, 0], "PROF_GR_ENGINE_ACTIVE": [0, 0.75], "DEV_FB_USED": [1, 2]}
    series_read = read(*(scraped(name, values, GPU_I_ID="3") for name, values in metrics.items()))
    assert series_read == {("GPU-1/3", "utilisation"): {1015: 0.75}, ("GPU-1/3", "memory"): {1015: 2 * 2**20}}


def test_an_xid_error_continues_the_series_although_its_labels_differ():
    later = scraped("DEV_XID_ERRORS", [79] * 4, err_code="79")
    del later["values"][:3]
    assert read(scraped("DEV_XID_ERRORS", [0] * 3, err_code="0"), later) == {("GPU-1", "xid"): {1030: 0, 1045: 79}}


def test_no_series_is_a_fault_only_if_the_trial_was_long_enough_to_be_scraped():
    assert read() == {}
    with pytest.raises(RunError, match="no DCGM series labelled with the pod a-master-0"):
        read(trial=TRIAL.model_copy(update={"placement": PLACEMENT.model_copy(update={"finished": 1600})}))


def drip():
    for _ in range(100):
        time.sleep(0.05)
        yield b" "


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda: result(scraped("DEV_GPU_TEMP", [1, 2]), warnings=["a store is away"]), "partial answer.*a store is"),
        (lambda: (503, b""), "HTTP 503"),
        (lambda: (200, b"<html>"), "does not answer like Prometheus"),
        (lambda: result({"metric": {}}), "does not answer like Prometheus"),
        (lambda: (200, drip()), "did not answer within 2 s"),
    ],
)
def test_a_bad_answer_is_one_error_after_one_request(answer, message):
    with serve(lambda request: answer()) as server, pytest.raises(RunError, match=message):
        gpu_metrics.series(Prometheus(server.url, timeout=2 if "within" in message else 60), TRIAL)
    assert [request.query["partial_response"] for request in server.asked] == ["false"]


@dataclasses.dataclass
class OpenShift:
    """An API server that has only what the search for Thanos reads."""

    route: str | None
    ingress_ca: str = ""

    def __call__(self, request):
        if request.path == "/apis/route.openshift.io":
            return 200, {"preferredVersion": {"groupVersion": "route.openshift.io/v1"}}
        if request.path.endswith("/openshift-monitoring/routes/thanos-querier") and self.route:
            return 200, {"spec": {"host": self.route}}
        if request.path.endswith("/default-ingress-cert") and self.ingress_ca:
            return 200, {"data": {"ca-bundle.crt": self.ingress_ca}}
        return 403, {"message": "forbidden"}


def connect(api, folder, ca=None):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [
            {"name": "c", "cluster": {"server": api.url} | ({"certificate-authority": str(ca)} if ca else {})}
        ],
        "users": [{"name": "c", "user": {"token": "cluster-token"}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return client.connect(folder / "kubeconfig")


def tokens(server):
    return {request.headers["Authorization"] for request in server.asked}


def test_openshifts_querier_is_found_and_verified_by_the_ingress_ca(tls, tmp_path):
    with serve(lambda request: result(), tls) as thanos:
        with serve(OpenShift(thanos.host)) as api, pytest.raises(RunError, match=f"not trusted.*{CA}"):
            monitoring.source(connect(api, tmp_path), None)(TRIAL)
        assert thanos.asked == []
        with serve(OpenShift(thanos.host, tls.read_text())) as api:
            assert monitoring.source(connect(api, tmp_path), None)(TRIAL) == []
    assert tokens(thanos) == {"Bearer cluster-token"}


def test_in_a_pod_the_service_is_used_only_for_the_pods_own_cluster(tls, tmp_path, monkeypatch):
    for name in "ca.crt", "service-ca.crt":
        (tmp_path / name).write_text(tls.read_text())
    monkeypatch.setattr(client, "SERVICE_ACCOUNT", tmp_path)
    with serve(lambda request: result(), tls) as thanos, serve(OpenShift(None), tls) as api:
        monkeypatch.setattr(monitoring, "_SERVICE", thanos.url)
        with pytest.raises(RunError, match=r"route thanos-querier .* Pass --prometheus-url"):
            monitoring.source(connect(api, tmp_path, ca=tls), None)(TRIAL)
        assert thanos.asked == []
        monitoring.source(connect(api, tmp_path, ca=tmp_path / "ca.crt"), None)(TRIAL)
    assert tokens(thanos) == {"Bearer cluster-token"}


def test_an_account_with_only_its_namespace_reads_the_tenancy_port(tls, tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_text(tls.read_text())
    (tmp_path / "service-ca.crt").write_text(tls.read_text())
    monkeypatch.setattr(client, "SERVICE_ACCOUNT", tmp_path)

    def tenancy(request):
        """`view` allows only GET. Series are the job's own only where the exporter's labels are honoured."""
        if (request.method, request.query.get("namespace")) != ("GET", "default"):
            return 403, b""
        return result() if "exported_namespace" in request.query["query"] else result(scraped("DEV_GPU_TEMP", [1, 2]))

    with serve(lambda _: (403, b""), tls) as whole, serve(tenancy, tls) as own, serve(OpenShift(None), tls) as api:
        monkeypatch.setattr(monitoring, "_SERVICE", whole.url)
        monkeypatch.setattr(monitoring, "_TENANCY", own.url)
        monkeypatch.setenv(CA, str(tls))
        cluster = connect(api, tmp_path, ca=tmp_path / "ca.crt")
        for url in None, f"{own.url}?namespace=default":
            assert [series.values for series in monitoring.source(cluster, url)(TRIAL)] == [[2]]


def test_doctor_names_honor_labels_on_the_tenancy_port():
    spec = files.validate({"spec": {"variants": [{"name": "a", "image": "r.invalid/i:1"}]}}).spec
    with serve(lambda request: result()) as thanos:
        status, _, step = Checkup(None, spec, [], f"{thanos.url}?namespace=team")._prometheus()
    assert status == "warning" and "honorLabels" in step


def test_a_redirect_is_not_followed(tls, tmp_path):
    with (
        serve(lambda request: result(), tls) as other,
        serve(lambda request: (302, b"", {"Location": other.url}), tls) as thanos,
        serve(OpenShift(thanos.host, tls.read_text())) as api,
        pytest.raises(RunError, match="redirect"),
    ):
        monitoring.source(connect(api, tmp_path), None)(TRIAL)
    assert other.asked == []


def test_a_given_address_never_gets_the_clusters_token(tls, tmp_path, monkeypatch):
    monkeypatch.setenv(CA, str(tls))
    with serve(lambda request: result(), tls) as given, serve(OpenShift(None)) as api:
        monitoring.source(connect(api, tmp_path), given.url)(TRIAL)
        assert tokens(given) == {None}
        monkeypatch.setenv(monitoring.TOKEN, "own\n")
        monitoring.source(connect(api, tmp_path), f"{given.url}/api/v1/")(TRIAL)
    assert tokens(given) == {None, "Bearer own"}
    assert {request.path for request in given.asked} == {"/api/v1/query"}


def test_a_password_in_the_address_stays_out_of_messages():
    with refusing() as host, pytest.raises(RunError) as caught:
        monitoring.source(None, f"http://me:s3cret@{host}")(TRIAL)
    assert str(caught.value) == f"Prometheus at http://{host} cannot be reached: Connection refused."


@pytest.mark.parametrize(
    ("url", "env", "message"),
    [
        ("prometheus:9090", {}, "must be an address"),
        ("https://prometheus.invalid:port", {}, "must be an address"),
        ("https://prometheus.invalid?token=1", {}, "must be an address"),
        ("http://prometheus.invalid", {monitoring.TOKEN: "t"}, "unencrypted"),
        ("https://prometheus.invalid", {monitoring.TOKEN: "a\nb"}, "on one line"),
        ("https://prometheus.invalid", {CA: __file__}, "no PEM certificate"),
    ],
)
def test_bad_settings_are_refused_before_anything_runs(url, env, message, monkeypatch):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=message):
        monitoring.source(None, url)
