"""Settings that matter only on a cluster."""

from typing import Annotated

from pydantic import Field

from fms_perf.spec.fields import Model

_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
ObjectName = Annotated[str, Field(pattern=_NAME, max_length=253)]


class Cluster(Model):
    queue: Annotated[str, Field(pattern=_NAME, max_length=63)] | None = None
    """A Kueue LocalQueue."""
    cache_claim: ObjectName | None = None
    """A claim into which model and dataset are fetched once."""
    hub_token_secret: ObjectName | None = None
    """A Secret whose key `token` is a Hugging Face token."""
    config_maps: dict[ObjectName, dict[str, str]] = {}
    """Data by ConfigMap name, mounted in place of the cluster's."""
    training_runtime: ObjectName | None = None
    """An existing runtime for `trainjob`. By default each job gets its own, or else `torch-distributed`."""
    origin_runtime: Annotated[str, Field(pattern=rf"^(Cluster)?TrainingRuntime/{_NAME[1:]}")] | None = None
    """The runtime of `workload.origin`, as KIND/NAME. Trials use it if you may not create one."""
    gpu_resource: str = Field("nvidia.com/gpu", pattern=r"^([a-z0-9.-]+/[A-Za-z0-9._-]+|claims)$", max_length=317)
    """What `gpus` counts. With `claims`, the GPUs come from podTemplate's resource claims (DRA)."""
    autoscaled: bool = False
    """Wait for new nodes when a pod fits none."""
    hold: bool = False
    """Keep the first failed pod running, for `oc rsh`."""

    def gpu_limits(self, gpus: int) -> dict[str, int]:
        """What a container asks of a device plugin to get so many."""
        return {self.gpu_resource: gpus} if gpus and self.gpu_resource != "claims" else {}
