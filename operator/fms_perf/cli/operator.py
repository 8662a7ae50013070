"""`operator`: runs the Benchmarks that are applied to a namespace."""

import logging
import os
from typing import Annotated

from cyclopts import Parameter

from fms_perf.cli import options
from fms_perf.errors import RunError, UsageError


def operator(
    *,
    allow: str = "{}",
    trial_account: str | None = None,
    results_claim: str | None = None,
    webhook_url: Annotated[str | None, Parameter(env_var="FMS_PERF_WEBHOOK_URL")] = None,
    keep_logs: str | None = None,
    health_port: int | None = None,
    metrics_port: int | None = None,
    cluster: options.ClusterFlags = options.CURRENT_CLUSTER,
    results: options.Results = options.DEFAULT_RESULTS,
) -> None:
    """Run the Benchmarks that are applied to a namespace. The Helm chart starts this.

    Parameters
    ----------
    allow
        What a Benchmark may name: the chart's `allow` values, as JSON. By default nothing.
    trial_account
        The service account of trials.
    results_claim
        The claim that holds the results, which no trial may mount.
    webhook_url
        A Slack-compatible webhook to post regressions to.
    keep_logs
        Delete raw logs this long after their run, such as 90d.
    health_port
        Serve /healthz on this port.
    metrics_port
        Serve Prometheus metrics on this port.
    """
    from pydantic import ValidationError

    from fms_perf.backends.kube import monitoring
    from fms_perf.controller.guard import Allowed, Guard
    from fms_perf.controller.worker import Settings
    from fms_perf.spec import files

    try:
        from fms_perf.controller import handlers
    except ModuleNotFoundError as error:
        raise UsageError(
            f"The operator needs {error.name}. Install it with `pip install 'fms-perf[operator]'`."
        ) from None
    try:
        guard = Guard(Allowed.model_validate_json(allow), results_claim)
    except ValidationError as error:
        raise UsageError(f"--allow: {files.describe(error)}") from None
    seconds = options.seconds("--keep-logs", keep_logs)
    connection = cluster.connect()
    results.mkdir(parents=True, exist_ok=True)
    if not os.access(results, os.W_OK):
        raise RunError(f"Cannot write to {results}. Outside OpenShift, set the chart's podSecurityContext.fsGroup.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s [%(threadName)s] %(message)s", force=True)
    logging.getLogger("aiohttp.access").setLevel(logging.WARNING)
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)
    settings = Settings(
        results, guard, trial_account, monitoring.source(connection, cluster.prometheus_url), webhook_url
    )
    handlers.operate(connection, settings, health_port=health_port, metrics_port=metrics_port, keep_logs=seconds)
