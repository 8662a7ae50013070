"""Settings that matter only on a cluster."""

from typing import Annotated

from pydantic import Field

from fms_perf.spec.fields import Model

_NAME = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"
ObjectName = Annotated[str, Field(pattern=_NAME, max_length=253)]


class Cluster(Model):
    queue: Annotated[str, Field(pattern=_NAME, max_length=63)] | None = None
    """The Kueue LocalQueue that admits the jobs."""
    cache_claim: ObjectName | None = None
    """A PersistentVolumeClaim into which the model and dataset are fetched once."""
    hub_token_secret: ObjectName | None = None
    """A Secret whose key `token` is a Hugging Face token."""
    config_maps: dict[ObjectName, dict[str, str]] = {}
    """The data of ConfigMaps, by name. Volumes in `podTemplate` get these instead of the cluster's."""
    training_runtime: ObjectName | None = None
    """An existing runtime for `trainjob`. By default each job gets its own, or else `torch-distributed`."""
    gpu_resource: str = Field("nvidia.com/gpu", pattern=r"^[a-z0-9.-]+/[A-Za-z0-9._-]+$", max_length=317)
    """The resource that `gpus` counts, such as `nvidia.com/mig-3g.40gb`."""
    autoscaled: bool = False
    """Nodes are added on demand, so a pod that fits none of the present ones waits instead of failing."""
    hold: bool = False
    """Keep the pod of the first failed trial running, for `oc rsh`."""
