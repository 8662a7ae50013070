"""The cluster backend as the operator uses it: whatever a plan comes up with passes the guard on its way out."""

from dataclasses import replace

from fms_perf.backends.kube.backend import KubeBackend
from fms_perf.backends.kube.choice import Choice
from fms_perf.backends.kube.client import Cluster
from fms_perf.backends.kube.manifests import Manifests
from fms_perf.backends.kube.pods import normalised
from fms_perf.backends.kube.resources import Object
from fms_perf.controller.guard import Guard
from fms_perf.plan.launch import Launch
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.variant import Variant


class GuardedBackend(KubeBackend):
    """Pods run as `account`, since the namespace's default service account may have been given rights."""

    def __init__(self, cluster: Cluster, guard: Guard, account: str | None, *, run: str, owner: Object) -> None:
        super().__init__(cluster, benchmark=owner["name"], run=run, owner=owner)
        self._guard, self._account = guard, account

    def resolve(self, spec: Spec, variant: Variant) -> Variant:
        self._guard.check_image(spec.image_of(variant) or "")
        return super().resolve(spec, variant)

    def choice_for(self, spec: Spec) -> Choice:
        """A runtime that the author names would add to the pod after the guard has seen it."""
        cluster = spec.cluster.model_copy(update={"origin_runtime": None})
        return super().choice_for(spec.model_copy(update={"cluster": cluster}))

    def _build(self, name: str, launch: Launch, *, fetch: bool = False) -> Manifests:
        self._guard.check_pods(launch.spec)
        template = normalised(launch.spec.pod_template)
        if self._account:
            template["spec"]["serviceAccountName"] = self._account
        spec = launch.spec.model_copy(update={"pod_template": template})
        return super()._build(name, replace(launch, spec=spec), fetch=fetch)
