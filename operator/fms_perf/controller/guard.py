"""What the operator does for a Benchmark's author, who may have no other right in the namespace.

An author gets unprivileged pods that run an image of their choice, and whatever the operator's settings allow by name.
Everything else is refused, so that a field which Kubernetes adds later is closed until someone opens it here.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

from fms_perf.backends.kube.pods import normalised
from fms_perf.clients import registry
from fms_perf.errors import UsageError
from fms_perf.spec import conflicts, matrix
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.fields import Model

Check = Callable[[Any, str], None]
Shape = dict[str, "Shape"] | list["Shape"] | Check
"""A mapping with only these keys, a list of this shape, or a value that passes this check."""


class Allowed(Model):
    """The chart's `allow` values: lists of names, which may hold wildcards."""

    kubeflow: tuple[str, ...] = ("*",)
    """Without the chart, the operator's Role alone decides."""
    registries: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()
    pull_secrets: tuple[str, ...] = ()
    config_maps: tuple[str, ...] = ()
    claims: tuple[str, ...] = ()
    tolerations: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    annotations: tuple[str, ...] = ()
    priority_classes: tuple[str, ...] = ()
    runtime_classes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Guard:
    allowed: Allowed
    results_claim: str | None = None

    def check(self, spec: Spec) -> None:
        """Raises a UsageError that names the field, unless the spec and each cell of its matrix are allowed."""
        self._check_cell(spec)
        conflicts.check(spec)
        for cell in matrix.expand(spec):
            try:
                self._check_cell(cell.spec)
            except UsageError as error:
                raise UsageError(f"spec.matrix sets {error}") from None

    def check_image(self, image: str) -> None:
        """Pinning a tag is a request from the operator's pod. A digest needs none."""
        named = registry.parse(image)
        if not named.digest and not _listed(named.host, self.allowed.registries):
            raise UsageError(
                f"spec.variants: the operator does not look up tags at {named.host}. Name {image} by its digest, or "
                "ask for the registry to be added to the chart's allow.registries."
            )

    def check_pods(self, spec: Spec) -> None:
        _match(spec.cluster.model_dump(exclude_defaults=True), self._cluster, "spec.cluster")
        # A ConfigMap that the Benchmark carries is its author's own text, and the cluster's is never mounted.
        template = normalised(spec.pod_template)
        if isinstance(volumes := template["spec"].get("volumes"), list):
            template["spec"]["volumes"] = [{} if _is_carried(volume, spec) else volume for volume in volumes]
        _match(template, self._pod, "spec.podTemplate")

    def _check_cell(self, spec: Spec) -> None:
        if spec.backend_name == "local":
            raise UsageError("spec.backend: the operator does not run the local backend; use `fms-perf run -f`.")
        if spec.backend not in (None, "job"):
            self._named("kubeflow")(f"{spec.backend}s", "spec.backend")
        for variant in spec.variants:
            self.check_image(spec.image_of(variant) or "")
        self.check_pods(spec)

    @cached_property
    def _cluster(self) -> Shape:
        harmless = _anything("queue", "gpuResource", "autoscaled", "hold", "configMaps", "originRuntime")
        return harmless | {"cacheClaim": self._claim, "hubTokenSecret": self._named("secrets")}

    @cached_property
    def _pod(self) -> Shape:
        secret, config_map = self._named("secrets"), self._named("configMaps")
        files = _anything("items", "defaultMode", "optional")
        volume: Shape = {
            **_anything("name", "emptyDir"),
            "persistentVolumeClaim": {"claimName": self._claim, "readOnly": _any},
            "secret": {"secretName": secret, **files},
            "configMap": {"name": config_map, **files},
        }
        source: Shape = {
            **_anything("fieldRef", "resourceFieldRef"),
            "secretKeyRef": {"name": secret, **_anything("key", "optional")},
            "configMapKeyRef": {"name": config_map, **_anything("key", "optional")},
        }
        sources: Shape = {
            "prefix": _any,
            "secretRef": {"name": secret, "optional": _any},
            "configMapRef": {"name": config_map, "optional": _any},
        }
        container: Shape = {
            **_anything("name", "workingDir", "imagePullPolicy"),
            "resources": _anything("limits", "requests"),
            "env": [{**_anything("name", "value"), "valueFrom": source}],
            "envFrom": [sources],
            "volumeMounts": [_anything("name", "mountPath", "readOnly", "subPath")],
        }
        return {
            "metadata": {"labels": self._pairs("labels"), "annotations": self._pairs("annotations")},
            "spec": {
                "containers": [container],
                "volumes": [volume],
                "nodeSelector": _labels,
                "affinity": {"nodeAffinity": _any},
                "tolerations": [self._toleration],
                "imagePullSecrets": [{"name": self._named("pullSecrets")}],
                "priorityClassName": self._named("priorityClasses"),
                "runtimeClassName": self._named("runtimeClasses"),
                "securityContext": {"runAsUser": _not_root, "runAsGroup": _not_root, "fsGroup": _not_root},
            },
        }

    def _named(self, setting: str) -> Check:
        def check(name: Any, path: str) -> None:
            if not isinstance(name, str) or not _listed(name, self.allowed.model_dump()[setting]):
                raise UsageError(f"{path}: {json.dumps(name)} is not in the chart's allow.{setting}.")

        return check

    def _claim(self, name: Any, path: str) -> None:
        if name == self.results_claim:
            raise UsageError(f"{path}: {name} holds the results, which no trial may reach.")
        self._named("claims")(name, path)

    def _pairs(self, setting: str) -> Check:
        # Labels join Services and network policies, and both they and annotations instruct admission webhooks.
        def check(pairs: Any, path: str) -> None:
            _labels(pairs, path)
            for key, value in pairs.items():
                self._named(setting)(f"{key}={value}", path)

        return check

    def _toleration(self, toleration: Any, path: str) -> None:
        _match(toleration, _anything("key", "operator", "value", "effect", "tolerationSeconds"), path)
        self._named("tolerations")(toleration.get("key", ""), f"{path}.key")  # no key tolerates every taint


def _match(value: Any, shape: Shape, path: str) -> None:
    if callable(shape):
        shape(value, path)
    elif isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            _match(item, shape[0], f"{path}[{index}]")
    elif isinstance(shape, dict) and isinstance(value, dict):
        for key in value:
            if key not in shape:
                raise UsageError(f"{path}.{key}: the operator does not allow this. It allows {', '.join(shape)}.")
            _match(value[key], shape[key], f"{path}.{key}")
    else:  # null too, which the merge would take as "remove ours"
        raise UsageError(f"{path}: expected a {'list' if isinstance(shape, list) else 'mapping'}.")


def _is_carried(volume: Any, spec: Spec) -> bool:
    if not isinstance(volume, dict) or volume.keys() != {"name", "configMap"}:
        return False
    name = volume["configMap"].get("name") if isinstance(volume["configMap"], dict) else None
    return isinstance(name, str) and name in spec.cluster.config_maps


def _listed(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _any(value: Any, path: str) -> None:
    """The API server checks it, and no value gives the author anything."""


def _anything(*keys: str) -> dict[str, Shape]:
    return dict.fromkeys(keys, _any)


def _labels(pairs: Any, path: str) -> None:
    if not isinstance(pairs, dict) or not all(isinstance(value, str) for value in pairs.values()):
        raise UsageError(f"{path}: expected a mapping with text values; put numbers and booleans in quotes.")


def _not_root(number: Any, path: str) -> None:
    if not isinstance(number, int) or number < 1:
        raise UsageError(f"{path}: expected an id other than root's, but it is {json.dumps(number)}.")
