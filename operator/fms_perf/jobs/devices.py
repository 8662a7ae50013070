"""The GPUs that a container gets through resource claims (dynamic resource allocation)."""

import re

from fms_perf.backends.kube.resources import Object, Resource
from fms_perf.errors import UsageError
from fms_perf.jobs.source import Source

_CLAIMS = Resource("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
_TEMPLATES = Resource("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
_GPU_CLASS = re.compile(r"gpu|\bmig\b|gaudi")


def claimed_gpus(source: Source, pod_spec: Object, container: Object, stated: int | None) -> int:
    """`stated` is the count that the user or the job gives. It stands where the claims do not tell."""
    claims = {claim["name"]: claim for claim in pod_spec.get("resourceClaims", ())}
    uses = container.get("resources", {}).get("claims", ())
    counts = [_count(source, claims.get(use["name"], {}), use.get("request")) for use in uses]
    if None not in counts:
        return sum(filter(None, counts))
    if stated is None:
        raise UsageError(
            f"Cannot tell how many GPUs resourceClaims gives a pod of {source.label}. Say it with --gpus, or add the "
            "ResourceClaimTemplate to the file."
        )
    return stated


def _count(source: Source, claim: Object, only: str | None) -> int | None:
    shared, template = claim.get("resourceClaimName"), claim.get("resourceClaimTemplateName", "")
    if not (shared or template) or not (item := source.lookup(_CLAIMS if shared else _TEMPLATES, shared or template)):
        return None
    if item.get("status", {}).get("reservedFor"):
        raise UsageError(
            f"The ResourceClaim {shared} is in use, and trials would share its devices. Stop the job first, or give a "
            "copy of it a resourceClaimTemplateName."
        )
    requests = (item["spec"] if shared else item["spec"]["spec"]).get("devices", {}).get("requests", ())
    requests = [request for request in requests if only in (None, request.get("name"))]
    wanted = [request.get("exactly") or (request.get("firstAvailable") or [request])[0] for request in requests]
    gpus = [devices for devices in wanted if _GPU_CLASS.search(devices.get("deviceClassName", ""))]
    if any(devices.get("allocationMode") == "All" for devices in gpus):
        return None
    return sum(int(devices.get("count", 1)) for devices in gpus)
