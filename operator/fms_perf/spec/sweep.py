"""How a sweep ranks its variants."""

from fms_perf.spec.fields import Model, Text


class Sweep(Model):
    target: Text = "train_samples_per_second"
    """The metric to rank by."""
