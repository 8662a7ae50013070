"""The Benchmark: one model behind the flags, `run -f` and the custom resource."""

import functools
from collections import Counter
from typing import Any, Literal, Self

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import ConfigDict, Field, model_validator

from fms_perf.spec.bisect import Bisect
from fms_perf.spec.cluster import Cluster
from fms_perf.spec.fields import Arguments, Duration, Model, Percent, Text
from fms_perf.spec.sweep import Sweep
from fms_perf.spec.variant import DEFAULT_REPOSITORY, Variant, reference
from fms_perf.spec.workload import Workload

BackendName = Literal["pytorchjob", "trainjob", "job", "local"]


@functools.lru_cache(maxsize=4096)
def _package_name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


class Thresholds(Model):
    gpu_memory: Percent = 0.10
    """For peak GPU memory."""
    host_memory: Percent = 0.10
    """For peak host memory."""
    startup_time: Percent = 0.05
    """For added start-up time, as a share of the projected run."""
    loss: Percent = 0.05
    """For training loss."""


class DecisionRule(Model):
    threshold: Percent = 0.05
    """The change in step time that matters."""
    thresholds: Thresholds = Thresholds()
    """The rises that matter in other metrics."""
    max_runs: int = Field(30, ge=1, le=1000)
    """For each variant. A verdict on speed needs 2 or 3."""
    budget: Duration | None = None
    """The most seconds of running, times GPUs."""
    full: bool = False
    """Run every trial to its end."""
    steps: int | None = Field(None, ge=2, le=10_000_000)
    """Optimizer steps a trial, warm-up included. By default the length adapts."""
    timeout: Duration = 6 * 3600
    """For one trial, once it has its GPUs. The default also stops one after 20 times as long as the others took,
    though never within 30 minutes."""
    parallel: int = Field(1, ge=1, le=64)
    """Pairs at once, each on its own nodes."""
    profile: Literal["on-regression", "never"] = "on-regression"
    """Whether the cause of a regression is sought."""
    accept: tuple[Text, ...] = Field((), max_length=64)
    """Differences in training that may pass, by the ids that a report gives them."""


class ConcurrentModel(Model):
    model: Text | None = None
    """By default the workload's."""
    name: Text | None = None
    """By default the model's."""
    count: int = Field(1, ge=1, le=256)
    """Jobs of this model in a round."""
    args: Arguments = {}
    """Laid over the workload's."""


class Spec(Model):
    backend: BackendName | None = None
    """By default, for images, the first of `pytorchjob`, `trainjob` and `job` that you can run, and before those
    the kind of `workload.origin`; otherwise `local`."""
    repository: Text = DEFAULT_REPOSITORY
    """Where bare tags are."""
    variants: tuple[Variant, ...] = Field(min_length=1, max_length=4096)
    """What to compare. The first is the baseline."""
    workload: Workload = Workload()
    """What each trial trains."""
    matrix: dict[str, list[Any]] = {}
    """Values to try, by the path of a field. `workload.` may be left out."""
    require: tuple[Text, ...] = Field((), max_length=64)
    """Rules for cells, such as `gpus * nodes <= 8`."""
    concurrency: int = Field(1, ge=1, le=256)
    """Copies to run at once, and compare with one alone."""
    models: tuple[ConcurrentModel, ...] = Field((), max_length=64)
    """Different models to run at once, and compare with each alone."""
    decision: DecisionRule = DecisionRule()
    """When to stop, and what matters."""
    sweep: Sweep | None = None
    """Rank the variants."""
    bisect: Bisect | None = None
    """Search for the first bad variant."""
    cluster: Cluster = Cluster()
    """Queue, storage and debugging."""
    pod_template: dict[str, Any] = {}
    """Merged into every pod."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for what, names in ("variants", [v.name for v in self.variants]), ("models", [n for n, _ in self.members()]):
            if twice := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"two {what} are named {twice[0]!r}; give each its own name")
        local = self.backend_name == "local"
        for variant in self.variants:
            if local and variant.image:
                raise ValueError(f"the local backend cannot run the image {variant.image!r}; name packages or a python")
            if not local and not variant.image:
                raise ValueError(f"variant {variant.name!r} needs an image to run on a cluster, as in IMAGE+package==1")
        if local and self.workload.nodes > 1:
            raise ValueError("the local backend has one node; use --gpus for several processes")
        if (self.trainer == "command") != bool(self.workload.command):
            raise ValueError("workload.command and `trainer: command` go together")
        if self.workload.skip_train_iteration_range and self.trainer != "builtin":
            raise ValueError("skipTrainIterationRange needs `trainer: builtin`")
        if self.sweep and self.bisect:
            raise ValueError("a Benchmark is a sweep or a bisection, not both")
        return self

    @property
    def backend_name(self) -> BackendName:
        if self.backend or not any(variant.image for variant in self.variants):
            return self.backend or "local"
        kinds: dict[str, BackendName] = {"TrainJob": "trainjob", "Job": "job"}
        return kinds.get((self.workload.origin or "").partition("/")[0], "pytorchjob")

    @property
    def trainer(self) -> str:
        if self.workload.trainer or self.workload.command:
            return self.workload.trainer or "command"
        return "fms" if self.backend_name != "local" or "fms-hf-tuning" in self.named_packages else "builtin"

    @property
    def named_packages(self) -> list[str]:
        """The canonical names of the packages that the user compares."""
        return sorted({_package_name(package) for variant in self.certain_variants for package in variant.packages})

    @property
    def is_concurrent(self) -> bool:
        return self.concurrency > 1 or bool(self.models)

    @property
    def certain_variants(self) -> tuple[Variant, ...]:
        """Those that must run. A bisection tries few of those between its ends, and goes round any that is broken."""
        return (self.variants[0], self.variants[-1]) if self.bisect else self.variants

    def image_of(self, variant: Variant) -> str | None:
        return variant.image and reference(variant.image, self.repository)

    def members(self) -> list[tuple[str, ConcurrentModel]]:
        """The named kinds of job in a concurrent round."""
        models = self.models or (ConcurrentModel(),)
        return [
            (
                member.name or member.model or self.workload.model or "workload",
                member.model_copy(update={"count": member.count * self.concurrency}),
            )
            for member in models
        ]


class Metadata(Model):
    model_config = ConfigDict(extra="ignore")

    name: str = Field("benchmark", pattern=r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$", max_length=253)
    namespace: str | None = Field(None, pattern=r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$", max_length=63)


class Benchmark(Model):
    api_version: Literal["fms-perf.dev/v1alpha1"] = "fms-perf.dev/v1alpha1"
    kind: Literal["Benchmark"] = "Benchmark"
    metadata: Metadata = Metadata()
    spec: Spec

    def document(self) -> dict[str, Any]:
        """As a user would write it: plain values, and no defaults."""
        written = self.model_dump(mode="json", exclude_defaults=True)
        # A threshold that was set stands also for single runs, where the default is wider.
        decision = self.spec.decision.model_dump(mode="json", include={"threshold", "thresholds"}, exclude_unset=True)
        if decision:
            written["spec"]["decision"] = written["spec"].get("decision", {}) | decision
        metadata = self.metadata.model_dump(exclude_none=True)
        head = {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}
        return head | {"spec": written["spec"]}
