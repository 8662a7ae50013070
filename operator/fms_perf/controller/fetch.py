"""A stored run, from the operator's volume to this machine.

The operator serves runs on its pod's loopback address only. The way there is a port forward, so the API server
authenticates and authorises every reader, and no pod in the cluster can reach them.
"""

import http.client
import shutil
import tempfile
import zipfile
from pathlib import Path
from typing import IO
from urllib.parse import quote

from fms_perf import store
from fms_perf.backends.kube.client import Cluster
from fms_perf.backends.kube.resources import PODS, Resource
from fms_perf.errors import RunError, UsageError
from fms_perf.spec import crd

BENCHMARKS = Resource(f"{crd.GROUP}/{crd.VERSION}", "Benchmark", crd.PLURAL)
PORT = 8082
_OPERATOR = "app.kubernetes.io/name=fms-perf,app.kubernetes.io/component=operator"


def fetch(cluster: Cluster, name: str, results: Path) -> Path:
    """Copies the Benchmark's run into a results folder, and returns the copy's folder.

    Without such a Benchmark, as for the nightly job or one that was deleted, it is the newest run of that name.
    """
    wanted = quote(name, safe="")
    if benchmark := cluster.get(BENCHMARKS, name):
        status = benchmark.get("status", {})
        if status.get("state") not in ("Complete", "Failed"):
            raise RunError(f"{name} has not finished. Wait with `oc wait benchmark/{name} --for=condition=Finished`.")
        if "run" not in status:
            raise RunError(f"{name} did not run: {status['message']}")
        wanted += f"/{status['run']}"
    results.mkdir(parents=True, exist_ok=True)
    # Unpacked one level too deep for a reader of the store to find, and then moved whole.
    with tempfile.TemporaryDirectory(prefix=".fetch-", dir=results) as scratch, tempfile.TemporaryFile() as archive:
        _download(cluster, wanted, archive)
        try:
            with zipfile.ZipFile(archive) as files:
                files.extractall(Path(scratch, "runs"))
        except zipfile.BadZipFile:
            raise RunError(f"The download of {name} was cut short. Try again.") from None
        [run] = Path(scratch, "runs").iterdir()
        copy = results / name / run.name
        copy.parent.mkdir(exist_ok=True)
        if not copy.exists():
            run.rename(copy)
            store.Run(copy).make_private()  # a zip file keeps no modes
    return copy


def _download(cluster: Cluster, wanted: str, archive: IO[bytes]) -> None:
    from kubernetes import client, stream

    running = cluster.list(PODS, _OPERATOR, "status.phase=Running")
    pods = [pod["metadata"]["name"] for pod in running if "deletionTimestamp" not in pod["metadata"]]
    if not pods:
        raise RunError(f"No fms-perf operator is running in the namespace {cluster.namespace}. Check -n.")
    connect = client.CoreV1Api(client.ApiClient(cluster.configuration)).connect_get_namespaced_pod_portforward
    connection = http.client.HTTPConnection("localhost")
    try:
        connection.sock = stream.portforward(connect, pods[0], cluster.namespace, ports=str(PORT)).socket(PORT)
        connection.sock.settimeout(120)
        connection.request("GET", f"/{wanted}")
        response = connection.getresponse()
        if response.status != 200:
            raise UsageError(f"The operator in {cluster.namespace} has no finished run of {wanted}.")
        shutil.copyfileobj(response, archive)
    except (client.ApiException, http.client.HTTPException, OSError) as error:
        cause = str(getattr(error, "reason", error)).partition(" -+-+- ")[0]
        raise RunError(
            f"Cannot fetch from the pod {pods[0]}: {cause}. This needs get and create on pods/portforward."
        ) from None
    finally:
        connection.close()
