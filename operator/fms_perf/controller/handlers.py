"""kopf's part: watch the Benchmarks of one namespace, and keep one worker for each that has not finished.

Only event handlers are used. They need no finalizer and keep no state on the object, so a Benchmark can be deleted
while the operator is away, and the operator needs no right to change one.
"""

import logging
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any

import kopf
import prometheus_client
from filelock import FileLock

from fms_perf import store
from fms_perf.backends.kube.client import Cluster
from fms_perf.backends.kube.resources import Object
from fms_perf.controller import downloads, fetch, metrics, status
from fms_perf.controller.worker import Settings, Worker
from fms_perf.errors import RunError
from fms_perf.nightly import retention
from fms_perf.spec import crd

log = logging.getLogger(__name__)


@dataclass
class Workers:
    cluster: Cluster
    settings: Settings
    _by_name: dict[str, Worker] = field(default_factory=dict)

    def notice(self, body: Object, deleted: bool) -> None:
        name = body["metadata"]["name"]
        known = self._by_name.get(name)
        gone = deleted or "deletionTimestamp" in body["metadata"]
        # A watch that had to start again can miss a deletion, and show a namesake next.
        if known and (gone or known.uid != body["metadata"]["uid"]):
            self._by_name.pop(name).cancel()
        if not gone and name not in self._by_name:
            worker = self._by_name[name] = Worker(self.cluster, self.settings, body)
            if not status.is_finished(body):
                threading.Thread(target=worker.work, name=name, daemon=True).start()

    def runs(self) -> list[store.Run]:
        return [worker.run for worker in list(self._by_name.values())]


def operate(
    cluster: Cluster, settings: Settings, *, health_port: int | None, metrics_port: int | None, keep_logs: float | None
) -> None:
    """Runs until the process is told to stop. Jobs are left running, for the next operator to adopt."""
    if not cluster.serves(fetch.BENCHMARKS):
        raise RunError("The cluster has no Benchmark CRD. Have an administrator apply manifests/crd.yaml.")
    # A pod that is evicted or deleted still runs when its replacement starts. The lock lasts as long as the process.
    alone = FileLock(settings.results / f".operator.{cluster.namespace}.lock")
    log.info("Waiting for any other operator to stop.")
    alone.acquire()
    workers = Workers(cluster, settings)
    downloads.serve(settings.results, fetch.PORT)
    if metrics_port:
        prometheus_client.REGISTRY.register(metrics.Collector(settings.results, workers.runs))
        prometheus_client.start_http_server(metrics_port)
    if keep_logs:
        threading.Thread(target=_prune, args=(settings, keep_logs), daemon=True).start()

    handlers = kopf.OperatorRegistry()

    @kopf.on.login(registry=handlers)
    def login(**_: Any) -> kopf.ConnectionInfo:
        scheme, _space, token = (cluster.authorization() or "").partition(" ")
        configuration = cluster.configuration
        return kopf.ConnectionInfo(
            server=cluster.host,
            ca_path=configuration.ssl_ca_cert,
            insecure=not configuration.verify_ssl,
            scheme=scheme.title() or None,
            token=token or None,
            certificate_path=configuration.cert_file,
            private_key_path=configuration.key_file,
        )

    @kopf.on.event(crd.GROUP, crd.VERSION, crd.PLURAL, registry=handlers)
    async def changed(event: kopf.RawEvent, **_: Any) -> None:
        workers.notice(dict(event["object"]), deleted=event["type"] == "DELETED")

    options = kopf.OperatorSettings()
    options.scanning.disabled = True  # it would need to read the whole cluster's namespaces and CRDs
    options.posting.enabled = False
    options.watching.server_timeout = 300
    options.watching.client_timeout = 330  # a watch can die silently behind a load balancer
    health = f"http://0.0.0.0:{health_port}/healthz" if health_port else None
    # No orderly shutdown: it would break the workers' thread pools, and they would fail their Benchmarks over that.
    try:
        kopf.run(
            registry=handlers,
            settings=options,
            namespaces=[cluster.namespace],
            standalone=True,
            liveness_endpoint=health,
        )
    except Exception:
        log.exception("Cannot watch the Benchmarks of %s.", cluster.namespace)
        os._exit(RunError.exit_code)
    os._exit(0)


def _prune(settings: Settings, seconds: float) -> None:
    while True:
        try:
            if removed := retention.prune_logs(settings.results, seconds):
                log.info("Deleted %d old logs.", removed)
        except OSError as error:
            log.warning("Old logs were not deleted: %s", error)
        time.sleep(3600)
