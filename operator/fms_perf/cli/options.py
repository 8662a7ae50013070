"""Flags that several commands share. Those of a Benchmark are shorthand for its fields."""

import functools
import shlex
import sys
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from fms_perf.errors import UsageError

if TYPE_CHECKING:
    from fms_perf.backends.kube.client import Cluster
    from fms_perf.spec.benchmark import Benchmark

Format = Literal["table", "json", "markdown", "csv", "junit", "html"]
Output = Annotated[Format, Parameter(name=["--output", "-o"], help="The format of the result on standard output.")]
Results = Annotated[Path, Parameter(env_var="FMS_PERF_RESULTS", help="The folder of stored runs.")]
File = Annotated[
    str, Parameter(name=["--filename", "-f"], allow_leading_hyphen=True, help="A Benchmark file; - is standard input.")
]
DEFAULT_RESULTS = Path("fms-perf-results")


@Parameter(name="*", group="Cluster")
@dataclass(frozen=True)
class ClusterFlags:
    namespace: Annotated[str | None, Parameter(name=["--namespace", "-n"])] = None
    """By default the context's."""
    context: str | None = None
    """The kubeconfig context."""
    kubeconfig: Path | None = None
    """By default $KUBECONFIG, ~/.kube/config, or the pod's service account."""
    prometheus_url: Annotated[str | None, Parameter(env_var="FMS_PERF_PROMETHEUS_URL")] = None
    """Where DCGM metrics are. On OpenShift it is found without this."""

    def connect(self, benchmark: Benchmark | None = None) -> Cluster:
        """As with kubectl, a document's own namespace stands where -n is not given."""
        return self.in_namespace(benchmark.metadata.namespace if benchmark else None)

    def in_namespace(self, default: str | None) -> Cluster:
        from fms_perf.backends.kube import client

        return client.connect(self.kubeconfig, self.context, self.namespace or default)


@Parameter(name="*", group="Benchmark")
@dataclass(frozen=True)
class BenchmarkFlags:
    from_job: Annotated[str | None, Parameter(name="--from", allow_leading_hyphen=True)] = None
    """Run this PyTorchJob, TrainJob, Job or AppWrapper with only its image changed: a file, or KIND/NAME."""
    name: str | None = None
    """The name that results are stored under."""
    backend: Literal["pytorchjob", "trainjob", "job", "local"] | None = None
    """By default, for images, the first kind of job that the cluster offers; otherwise local."""
    repository: str | None = None
    """Where bare tags are. By default quay.io/modh/fms-hf-tuning."""
    trainer: Literal["fms", "builtin"] | None = None
    """The image's launcher, or a plain Hugging Face Trainer."""
    command: str | None = None
    """Run this command line as the trainer."""
    model: str | None = None
    """A hub name or a folder. By default a random Llama, sized for the device."""
    random_weights: bool | None = None
    """Build the model from its config alone."""
    dataset: str | None = None
    """synthetic (the default), random-tokens, alpaca, or a JSON or JSONL file."""
    dataset_replication: Annotated[str | None, Parameter(env_var="DATASET_REPLICATION")] = None
    """Copies of the dataset, such as 0.1 or 2.5."""
    skip_train_iteration_range: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None
    """Iterations whose batches are dropped, such as 2-4 7-11."""
    gpus: str | None = None
    """GPUs a node. Several counts, such as 1,2,4, measure scaling."""
    nodes: int | None = None
    """Nodes a trial."""
    concurrency: int | None = None
    """Also run this many copies at once, and compare with one alone."""
    threshold: str | None = None
    """The change in step time that matters. By default 5%."""
    max_runs: int | None = None
    """The most runs of each variant. By default 30."""
    budget: str | None = None
    """The most device time to spend, such as 30m."""
    timeout: str | None = None
    """The longest that one trial may run. By default 6h."""
    full: bool | None = None
    """Run every trial to its end."""
    accept: list[str] | None = None
    """A difference in training that may pass, by the id that a report gives it."""
    queue: str | None = None
    """A Kueue LocalQueue."""
    hold: bool | None = None
    """Keep the pod of a failed trial running, for debugging."""
    set: list[str] | None = None
    """Any field, as path=value, such as args.learning_rate=5e-5."""

    def benchmark(self, document: dict[str, Any], source: str = "") -> Benchmark:
        """The Benchmark in a document, with these flags laid over it, and the small files that it names."""
        if self.from_job:
            raise UsageError(
                "--from cannot go with a Benchmark file or a sweep. Make the job into a Benchmark with "
                "`fms-perf render --as benchmark --from ...`, and edit that."
            )
        return self._completed(document, source, folder=Path(source).parent)

    def _completed(
        self, document: dict[str, Any], source: str, folder: Path = Path(), in_pod: Collection[str] = ()
    ) -> Benchmark:
        from fms_perf import redaction
        from fms_perf.jobs import local_files
        from fms_perf.spec import conflicts, files

        spec = document.setdefault("spec", {})
        for path, value in self._fields().items():
            if value is not None:
                files.assign(spec, path, value)
        for setting in self.set or ():
            path, equals, text = setting.partition("=")
            if not equals:
                raise UsageError(f"--set {setting}: write it as path=value.")
            files.assign(spec, path, files.parse_yaml(text, f"--set {path}", tuple(files.field_path(path))))
        if self.name:
            given = document.get("metadata")
            document["metadata"] = (given if isinstance(given, dict) else {}) | {"name": self.name}
        redaction.remember(document)  # before an error can quote a value
        benchmark = files.validate(document, source)
        conflicts.check(benchmark.spec)
        return local_files.attached(benchmark, folder, in_pod)

    def comparing(self, arguments: list[str], cluster: ClusterFlags | None = None, **spec: Any) -> Benchmark:
        """The Benchmark of the images, packages or environments named on a command line.

        One alone is compared with the image of the job that `--from` names.
        """
        from fms_perf.spec import variant

        if self.from_job:
            is_alone = len(arguments) == 1 and not (self.concurrency or "," in (self.gpus or ""))
            return self._of_job(arguments, cluster or CURRENT_CLUSTER, with_own_image=is_alone, **spec)
        return self.benchmark({"spec": {"variants": variant.from_arguments(arguments), **spec}})

    def named(
        self, arguments: list[str], filename: str | None, cluster: ClusterFlags, *, offline: bool = False
    ) -> Benchmark:
        """For a command that takes variants, a Benchmark file or a job, and needs nothing to compare with."""
        if filename:
            return self.from_file(filename, arguments)
        return self._of_job(arguments, cluster, offline=offline) if self.from_job else self.comparing(arguments)

    def _of_job(
        self,
        arguments: list[str],
        cluster: ClusterFlags,
        *,
        with_own_image: bool = False,
        offline: bool = False,
        **spec: Any,
    ) -> Benchmark:
        """The Benchmark of the job that `--from` names. Packages without an image are laid over the job's."""
        from fms_perf.jobs import convert, source
        from fms_perf.spec import conflicts, named_files, variant

        fields = self._fields()
        command, gpus = fields["command"], max(fields["matrix.gpus"] or [fields["gpus"]])
        job = source.read(self.from_job or "", functools.cache(cluster.in_namespace), offline=offline)
        converted = convert.convert(job, convert.Given(command, self.trainer is not None, gpus))
        if with_own_image or not arguments:
            arguments = [converted.own_image(), *arguments]
        variants = variant.from_arguments(arguments)
        for named in variants:
            if not named.keys() & {"image", "python"}:
                named["image"] = converted.own_image()
        document = converted.document
        in_pod = set(named_files.words(document)) - set(named_files.words(command))
        document["spec"] |= {"variants": variants, **spec}
        if cluster.namespace:
            document["metadata"]["namespace"] = cluster.namespace
        for key in conflicts.OWN_DATA if self.dataset else ():
            document["spec"]["workload"].get("args", {}).pop(key, None)
        return replace(self, command=None)._completed(document, job.label, in_pod=in_pod)

    def from_file(self, name: str, variants: list[str] | None = None) -> Benchmark:
        """The Benchmark in a file. Variants that are named on the command line replace its own."""
        from fms_perf import store
        from fms_perf.spec import files, variant, yaml_values

        try:
            with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
                data = file.read(yaml_values.MAX_BYTES + 1)
        except OSError as error:
            raise UsageError(f"Cannot read {name}: {error.strerror}.") from None
        document = store.with_private_texts(files.read_document(data, name), Path(name).parent)
        if variants:
            document.setdefault("spec", {})["variants"] = variant.from_arguments(variants)
        return self.benchmark(document, name)

    def _fields(self) -> dict[str, Any]:
        try:
            counts = [int(count) for count in self.gpus.split(",")] if self.gpus else []
        except ValueError:
            raise UsageError(f"--gpus {self.gpus}: write a count, or several as in 1,2,4.") from None
        try:
            command = shlex.split(self.command) if self.command else None
        except ValueError as error:
            raise UsageError(f"--command: {error}.") from None
        same = "backend repository trainer model random_weights skip_train_iteration_range nodes concurrency"
        return {
            **{name: getattr(self, name) for name in same.split()},
            **{f"decision.{name}": getattr(self, name) for name in ("threshold", "max_runs", "budget", "timeout")},
            "decision.full": self.full,
            "decision.accept": self.accept,
            "cluster.queue": self.queue,
            "cluster.hold": self.hold,
            "command": command,
            "dataset.source": self.dataset,
            "dataset.replication": self.dataset_replication,
            "gpus": counts[0] if len(counts) == 1 else None,
            "matrix.gpus": counts if len(counts) > 1 else None,
        }


def seconds(flag: str, duration: str | None) -> float | None:
    from fms_perf.spec import fields

    try:
        return fields.seconds(duration) if duration else None
    except ValueError as error:
        raise UsageError(f"{flag}: {error}.") from None


NO_FLAGS = BenchmarkFlags()
CURRENT_CLUSTER = ClusterFlags()
