"""Trials on Kubernetes."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fms_perf.backends.kube.backend import KubeBackend

__all__ = ["KubeBackend"]


def __getattr__(name: str) -> object:
    """`render` needs only the manifests, and should not wait for an HTTP client to load."""
    if name != "KubeBackend":
        raise AttributeError(name)
    from fms_perf.backends.kube.backend import KubeBackend

    return KubeBackend
