"""What one run of one variant produced. Values are in base units: seconds, bytes, watts, shares of 1."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from fms_perf.protocol import Training

Outcome = Literal[
    "ok",
    "gpu-oom",
    "host-oom",
    "invalid-config",
    "dependency",
    "communication",
    "storage",
    "access",
    "diverged",
    "incomplete",
    "error",
    "timed-out",
    "evicted",  # also preempted, deleted, or lost with its node
    "image-not-pulled",
    "unschedulable",
    "not-installed",  # the packages to lay over the image could not be installed
    "over-budget",
]
NOT_STARTED: frozenset[Outcome] = frozenset({"image-not-pulled", "unschedulable", "not-installed"})
"""The trainer never ran, and another try would end the same way."""
INTERRUPTED: frozenset[Outcome] = frozenset({"evicted", "over-budget"})
"""Stopped from outside: the trial says nothing about its variant."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, ser_json_inf_nan="null")


class Part(Record):
    """What the full run spends on one of its parts."""

    count: int = 0
    seconds: float = 0
    """For all `count` of them."""
    peak_host_memory: int | None = None
    peak_gpu_memory: int | None = None
    """Only where it raised the peak."""
    shape: int | None = None
    """Of the worst batch."""


class Rank(Record):
    """One training process. The lists have an entry for each optimizer step, or are empty if not known."""

    rank: int = 0
    device: str | None = None
    """`cuda`, `cpu` or another torch device type."""
    began: float | None = None
    """When the first step began, in seconds since the epoch."""
    seconds: list[float] = []
    ended: list[float] = []
    """When each step ended, in seconds since the epoch."""
    compute_seconds: list[float] = []
    """The part of each step before the rank has to wait for the others: data loading and forward passes."""
    tokens: list[int] = []
    padded_tokens: list[int] = []
    shapes: list[list[int]] = []
    """The padded tokens of each micro-batch."""
    sections: list[list[float]] = []
    """Seconds of loading, forward, backward and update, less any wait for a core; then the idle part of them all."""
    loss: list[float | None] = []
    """None where it was not finite."""
    host_memory: list[int] = []
    gpu_memory: list[int] = []
    in_use: dict[int, int] = {}
    """At some steps: host memory that it and its children have not freed."""
    peak_host_memory: int | None = None
    """With `children_memory`. Peaks are those of the steps; a part of the whole run has its own."""
    children_memory: int = 0
    """What loader workers and other children add, with shared pages counted once."""
    peak_gpu_memory: int | None = None
    peak_gpu_reserved: int | None = None
    spare_host_memory: int | None = None
    """What the machine, or the pod's limit, still had free beside it."""
    helper_share: float | None = None
    """During its steps, the CPU time of the trial's other threads and processes over that of the training thread."""
    loader_pace: float | None = None
    """Only in older runs: the seconds that the data loader's workers took for one step's batches."""
    allocator: dict[str, int] = {}
    """Counters of torch's CUDA allocator at the end, such as `num_device_free`."""
    compilations: int | None = None
    """The graphs that torch.compile made."""
    repeated: dict[int, tuple[float, float]] = {}
    """By step: the seconds of training on its batch a second time, and the same as `sections` count them."""
    parts: dict[str, Part] = {}
    """Of the whole run, if it ran on or was timed to its end."""

    def seconds_on_core(self, step: int) -> float:
        """Of a step, from 1, less any wait for a core."""
        return sum(self.sections[step - 1][:-1]) if self.sections else self.seconds[step - 1]


class Environment(Record):
    python: str | None = None
    cuda: str | None = None
    nccl: str | None = None
    libraries: dict[str, str] | None = None
    """The GPU libraries that the trainer loaded, such as `libnccl`: the wheel and its version, or the file's name."""
    driver: str | None = None
    gpu: str | None = None
    gpu_memory: int | None = None
    cpu: str | None = None
    node: str | None = None


class GpuSeries(Record):
    """Samples of one quantity on one GPU. A quantity that was not reported has no series."""

    gpu: str
    """The UUID, with the instance appended under MIG."""
    quantity: Literal["utilisation", "memory", "power", "energy", "temperature", "clock", "throttle", "xid"]
    """`energy` is a counter in joules, `temperature` in degrees Celsius, `clock` in hertz, `throttle` a bit mask."""
    source: Literal["sampler", "dcgm"]
    times: list[float]
    values: list[float]


class Note(Record):
    """Something that the entrypoint noticed."""

    kind: str
    """`ignored-setting`, `no-probe`, `resumed`, ..."""
    message: str


class Coverage(Record):
    """How far a trial ran on after its timed steps, with the arithmetic skipped."""

    steps: int = 0
    """Of the whole run; after a failure, those that it had made."""
    end: Literal["ended", "cut", "failed", "skipped"] = "failed"
    """`cut` is at its limit of time. It `failed` in real steps or after them. With `skipped` it failed where the
    skipping may have been the cause, so the trial's outcome is `ok`."""
    error: str | None = None
    peak_gpu_reserved: int | None = None
    """Of the whole run."""
    stopped_early: bool = False
    """It ended after an evaluation, which skipped steps cannot improve. `steps` are then those that it planned."""


class Measurement(Record):
    """Everything that the logs of one run say."""

    outcome: Outcome = "ok"
    evidence: str | None = None
    """The line, or the cluster's message, that shows the cause of a failure."""
    advice: str | None = None
    metrics: dict[str, float] = {}
    """The trainer's own final summary."""
    steps: int = 0
    """The number of distinct training records."""
    ranks: list[Rank] = []
    """From the probe, or from per-step lines of another trainer. Ordered by rank."""
    probed: bool = False
    method: int = 0
    """The revision of the probe's way of measuring. 0 for other trainers' logs, and for releases that stated none."""
    attached: dict[str, bool] = {}
    """For each of the probe's patches whose target was imported, whether it took hold."""
    probe_error: str | None = None
    """An error in our own code that cost the trial its figures. It says nothing about the variant."""
    planned_steps: int | None = None
    """Optimizer steps of the full run."""
    phases: dict[str, float] = {}
    """Seconds from the entrypoint's start to the first step, by phase. `overlay` and `dataset` are our own work;
    `preparation` is that of the data; the others (`imports`, `model`, ...) are the variant's start-up.
    For a log without the probe: the seconds that it shows outside training, by kind."""
    packages: dict[str, str] = {}
    replaced: dict[str, str] = {}
    """The image's version of each package that the program itself replaced before it trained."""
    environment: Environment = Environment()
    arguments: dict[str, Any] = {}
    """The Trainer's effective arguments, without secrets."""
    gpu: list[GpuSeries] = []
    profile: dict[str, Any] | None = None
    """The profiler's record, from the first rank."""
    ran: dict[str, str] = {}
    """What ran, in words: `job`, `trainer`, `model`, `data`, `batch`, `precision`, `trained`, `engine`, `attention`,
    `kernels` and `files`."""
    training: Training | None = None
    """The fingerprints of all ranks, merged."""
    imported: dict[str, bool] = {}
    """For each compared package, whether any process loaded it."""
    took_turns_from: int = 0
    """After so many steps, it alternated with the other sides of its pair. 0 if it did not."""
    handover: dict[str, Any] | None = None
    """Only in older runs: what stood in for the image's launcher."""
    coverage: Coverage | None = None
    notes: list[Note] = []
    not_covered: list[str] = []
    """What the full run will meet, and this one did not."""


class Stage:
    """The names of a plan's parts, as `Slot.stage` stores them. A bisection numbers its own."""

    ORDINARY = ""
    PROFILE = "profile"
    TOGETHER = "together"
    FETCH = "fetch"

    @staticmethod
    def alone(model: str) -> str:
        """One model of a concurrent round, run by itself."""
        return f"alone:{model}"

    @staticmethod
    def retry(earlier_tries: int) -> str:
        return f"retry-{earlier_tries}" if earlier_tries else Stage.ORDINARY


class Slot(Record):
    """A trial's place in its plan. No two trials of a run share one."""

    variant: str
    cell: int = 0
    stage: str = Stage.ORDINARY
    pair: int = 0
    job: int = 0
    """The position in a concurrent round."""

    @property
    def is_ordinary(self) -> bool:
        return self.stage == Stage.ORDINARY

    @property
    def is_profile(self) -> bool:
        return self.stage == Stage.PROFILE

    @property
    def is_alone(self) -> bool:
        return self.stage.startswith(Stage.alone(""))

    @property
    def is_together(self) -> bool:
        return self.stage == Stage.TOGETHER

    @property
    def label(self) -> str:
        parts = self.variant, f"cell {self.cell + 1}" if self.cell else "", self.stage, f"run {self.pair + 1}"
        return ", ".join(filter(None, parts))


class Placement(Record):
    """Where and when a trial ran. Times are in seconds since the epoch."""

    nodes: list[str] = []
    pods: list[str] = []
    namespace: str | None = None
    image: str | None = None
    """The reference that ran, by digest where that is known."""
    gpus: int = 0
    """GPUs held, over all nodes."""
    sides: int = 1
    """The trials that shared this job, and so its devices."""
    created: float = 0
    scheduled: float = 0
    started: float = 0
    finished: float = 0

    @property
    def device_seconds(self) -> float:
        """Time for which devices were held, from before the image was pulled. A run without a GPU counts as one."""
        return max(0.0, self.finished - (self.scheduled or self.started)) * max(1, self.gpus) / self.sides


class Trial(Measurement):
    format: Literal[1] = 1
    name: str
    slot: Slot
    image: str | None = None
    """The image as the Benchmark names it."""
    step_limit: int | None = None
    """The steps that it was asked to stop after."""
    placement: Placement = Placement()

    @property
    def device_seconds(self) -> float:
        return self.placement.device_seconds

    @property
    def own_seconds(self) -> float:
        """How long it ran, or its share of the job in which it took turns."""
        return max(0.0, self.placement.finished - self.placement.started) / self.placement.sides
