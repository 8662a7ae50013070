"""Finds the Prometheus that has DCGM's metrics. The cluster's token goes only to that cluster's own Thanos querier."""

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from fms_perf.backends.kube import client
from fms_perf.backends.kube.client import Cluster, tolerating
from fms_perf.backends.kube.resources import CONFIG_MAPS, Object
from fms_perf.clients import gpu_metrics, web
from fms_perf.clients.prometheus import CA, Prometheus, Refused
from fms_perf.errors import RunError, UsageError
from fms_perf.trial import GpuSeries, Trial

TOKEN = "FMS_PERF_PROMETHEUS_TOKEN"
_SERVICE = "https://thanos-querier.openshift-monitoring.svc:9091"
# For those who may only view a namespace. It has no route.
_TENANCY = "https://thanos-querier.openshift-monitoring.svc:9092"
_ROUTE = "/apis/route.openshift.io/v1/namespaces/openshift-monitoring/routes/thanos-querier"
_INGRESS_CA = "/api/v1/namespaces/openshift-config-managed/configmaps/default-ingress-cert"
_BY_HAND = f"Pass --prometheus-url, with a token in {TOKEN}"


def source(cluster: Cluster, url: str | None) -> Callable[[Trial], list[GpuSeries]] | None:
    """What fetches a trial's series, or None if there is no Prometheus to ask."""
    find = finder(cluster, url)
    return (lambda trial: gpu_metrics.series(find(), trial)) if find else None


def finder(cluster: Cluster, url: str | None) -> Callable[[], Prometheus] | None:
    """A bad URL is refused now. OpenShift's querier is looked for on first use, as that may fail without harm."""
    if url:
        given = _at(url)
        return lambda: given
    if not cluster.group_version("route.openshift.io"):
        return None
    return functools.cache(lambda: _thanos(cluster))


def _at(url: str) -> Prometheus:
    try:
        parts = urlsplit(url)
        query = dict(parse_qsl(parts.query, strict_parsing=True))
        namespace = query.pop("namespace", None)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not query
    except ValueError:
        valid = False
    if not valid:  # it is not quoted, since it may hold a password
        raise UsageError("--prometheus-url must be an address such as https://prometheus.example.com:9090.")
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/').removesuffix('/api/v1')}"
    header = None
    if parts.username:
        header = web.basic(unquote(parts.username), unquote(parts.password or ""))
    elif token := os.environ.get(TOKEN, "").strip():
        if not web.is_token(token):
            raise UsageError(f"{TOKEN} must hold the token alone, on one line.")
        header = f"Bearer {token}"
    if header and parts.scheme == "http" and not web.is_loopback(address):
        raise UsageError(f"Credentials would reach {address} unencrypted. Use https, or leave them out.")
    advice = f"The cluster's token is not sent to an address that you give: put one for it in {TOKEN}"
    return Prometheus(address, lambda: header, _own_authority(), advice, namespace=namespace)


def _own_authority() -> list[str]:
    if not (path := os.environ.get(CA)):
        return []
    try:
        certificates = _certificates(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"Cannot read {path}, which {CA} names: {error.strerror}.") from None
    if not certificates:
        raise UsageError(f"{path}, which {CA} names, holds no PEM certificate.")
    return certificates


def _certificates(bundle: bytes) -> list[str]:
    blocks = re.findall(rb"-----BEGIN CERTIFICATE-----[\w\s+/=]+-----END CERTIFICATE-----", bundle)
    return [block.decode() for block in blocks]


def _thanos(cluster: Cluster) -> Prometheus:
    if not (cluster.authorization() or "").lower().startswith("bearer "):
        raise RunError(f"OpenShift's monitoring needs a token, and this login has none. {_BY_HAND}, or use `oc login`.")
    authorities, api_ca = _own_authority(), cluster.configuration.ssl_ca_cert
    # Being in a pod is not enough: the pod's kubeconfig may be for another cluster.
    if api_ca and Path(api_ca).parent == client.SERVICE_ACCOUNT:
        url = _SERVICE
        service_ca = client.SERVICE_ACCOUNT / "service-ca.crt"
        authorities += _certificates(service_ca.read_bytes()) if service_ca.exists() else []
    else:
        if not (host := _readable(cluster, _ROUTE).get("spec", {}).get("host")):
            raise RunError(
                f"The route thanos-querier in openshift-monitoring is missing or may not be read. {_BY_HAND}."
            )
        url = f"https://{host}"
        authorities += _certificates(Path(api_ca).read_bytes()) if api_ca else []
        # Either may hold the CA of the routes, and who may read them differs between clusters.
        for path in _INGRESS_CA, cluster.path(CONFIG_MAPS, "kube-root-ca.crt"):
            authorities += _certificates("\n".join(_readable(cluster, path).get("data", {}).values()).encode())
    advice = "An administrator can allow it: `oc adm policy add-cluster-role-to-user cluster-monitoring-view USER`"
    querier = Prometheus(url, cluster.authorization, authorities, advice)
    if url == _SERVICE:
        try:
            querier.query("vector(1)")
        except Refused:
            return dataclasses.replace(querier, url=_TENANCY, namespace=cluster.namespace)
    return querier


def _readable(cluster: Cluster, path: str) -> Object:
    with tolerating(403, 404):
        return cluster.request("GET", path)
    return {}
