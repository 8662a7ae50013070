"""Whether a trial's pod gets our restricted security context, or only what its podTemplate says."""

from fms_perf.backends.kube import pods
from fms_perf.spec.benchmark import Spec


def is_restricted(spec: Spec, *, as_written: bool) -> bool:
    """With `as_written`, a copied job keeps its own user and capabilities, which by default are its image's."""
    return not ((as_written and spec.workload.origin) or _asks_for_privileges(spec))


def _asks_for_privileges(spec: Spec) -> bool:
    """Kubernetes would refuse these beside our restrictions."""
    parts = pods.normalised(spec.pod_template)["spec"], pods.trainer_of(spec.pod_template)
    contexts = [context for part in parts if isinstance(context := part.get("securityContext"), dict)]
    stated = {key: value for context in contexts for key, value in context.items()}
    return (
        stated.get("runAsUser") == 0 or bool(stated.get("privileged")) or "SYS_ADMIN" in str(stated.get("capabilities"))
    )
