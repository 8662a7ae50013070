"""Settings that matter only on a cluster."""

from fms_perf.spec.fields import Model, Text


class Cluster(Model):
    queue: Text | None = None
    """The Kueue LocalQueue that admits the jobs."""
    cache_claim: Text | None = None
    """A PersistentVolumeClaim into which the model and dataset are fetched once."""
    hub_token_secret: Text | None = None
    """A Secret whose key `token` is a Hugging Face token."""
    hold: bool = False
    """Keep the pod of a failed trial running, for `oc rsh`."""
