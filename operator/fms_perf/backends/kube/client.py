"""A namespace of a cluster, spoken to in plain JSON.

The kubernetes package finds the server and the credentials. Its generated calls are passed over: they differ between
releases in how they treat logs, watches and timeouts, and they cannot ask for a log from a given time.
"""

import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote, urlencode

import urllib3

from fms_perf.backends.kube import transport
from fms_perf.backends.kube.resources import Object, Resource
from fms_perf.errors import RunError, UsageError

if TYPE_CHECKING:
    from kubernetes.client import Configuration

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
PATIENCE = 120.0
"""Seconds for which a server that has answered before may be away, as in a restart or an upgrade."""
_SETTLING = 10.0  # a server that has just come back refuses everyone until it has read its roles
_HICCUP = 15.0  # an internal error is as a rule a webhook that restarts, or an election in etcd
_BRIEF = 3.0  # for a request that somebody is waiting for, as after Ctrl-C
_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", "selfsubjectaccessreviews", namespaced=False)
_TRANSIENT = {429, 502, 503, 504}


class Unreachable(RunError):
    """The API server does not answer."""


class ApiError(RunError):
    """The API server refused a request."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for the refusals with these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


class Cluster:
    def __init__(self, configuration: Configuration, namespace: str, flags: Sequence[str] = ()) -> None:
        self.configuration = configuration
        self.namespace = namespace
        self.flags = [*flags, "-n", namespace]
        """What another command needs in order to work in the same place."""
        self.host: str = configuration.host.rstrip("/")
        self._pool = transport.pool(configuration)
        self._reached = False
        self._last_outage = self._last_brief_failure = -_SETTLING

    def authorization(self) -> str | None:
        """The current value of the Authorization header. None with a client certificate."""
        return next((str(entry["value"]) for entry in self.configuration.auth_settings().values()), None)

    def path(self, resource: Resource, name: str = "", subresource: str = "") -> str:
        scope = ["namespaces", self.namespace] if resource.namespaced else []
        parts = [*scope, resource.plural, name, subresource]
        return "/".join([resource.root, *(quote(part, safe="") for part in parts if part)])

    def get(self, resource: Resource, name: str) -> Object | None:
        return self._unless_missing("GET", self.path(resource, name))

    def list_if_allowed(self, resource: Resource) -> list[Object] | None:
        with tolerating(403):
            return self.list(resource)
        return None

    def list(self, resource: Resource, labels: str = "", fields: str = "") -> list[Object]:
        return self.request("GET", self.path(resource), labelSelector=labels, fieldSelector=fields)["items"] or []

    def create(self, resource: Resource, body: Object, *, dry_run: bool = False) -> Object:
        """Unknown fields are refused, not dropped. ApiError 409 if the name is taken."""
        return self.request("POST", self.path(resource), body, fieldValidation="Strict", dryRun="All" * dry_run)

    def patch(self, resource: Resource, name: str, changes: Object, subresource: str = "") -> Object | None:
        """A JSON merge patch. None if the object is gone."""
        return self._unless_missing("PATCH", self.path(resource, name, subresource), changes)

    def delete(self, resource: Resource, name: str, *, patient: bool = True) -> None:
        """Also deletes what it owns, in the background. It may be gone already. Unless patient, it is one short try."""
        path, options = self.path(resource, name), {"propagationPolicy": "Background"}
        if patient:
            self._unless_missing("DELETE", path, options)
            return
        if time.monotonic() - self._last_brief_failure < _BRIEF:  # or each of many jobs would wait in turn
            raise self._unreachable("it did not answer a moment ago")
        try:
            self._send("DELETE", path, options, {}, timeout=_BRIEF, preload=True)
        except (Unreachable, ApiError) as error:
            if isinstance(error, ApiError) and error.status == 404:
                return
            if isinstance(error, ApiError) and error.status < 500:
                raise
            self._last_brief_failure = time.monotonic()
            raise Unreachable(str(error)) from None

    def may(self, verb: str, resource: Resource, subresource: str = "") -> bool:
        attributes = {"verb": verb, "group": resource.group, "resource": resource.plural, "subresource": subresource}
        review = {"spec": {"resourceAttributes": {"namespace": self.namespace, **attributes}}}
        return bool(self.create(_REVIEWS, review)["status"]["allowed"])

    def serves(self, resource: Resource) -> bool:
        """Whether the cluster has this kind. Discovery needs no permission."""
        offered = self._unless_missing("GET", resource.root) or {"resources": []}
        return any(entry["name"] == resource.plural for entry in offered["resources"])

    def group_version(self, group: str) -> str | None:
        """The preferred apiVersion of an API group, if the cluster has the group."""
        versions = self._unless_missing("GET", f"/apis/{group}")
        return str(versions["preferredVersion"]["groupVersion"]) if versions else None

    def request(self, method: str, path: str, body: Object | None = None, **query: str) -> Object:
        """Any call. One that finds a known server away is repeated until PATIENCE runs out."""
        began = time.monotonic()
        while True:
            try:
                answer: Object = self._send(method, path, body, query, timeout=60, preload=True).json()
                return answer
            except Unreachable:
                if not self._reached or time.monotonic() - began > PATIENCE:
                    raise
            except ApiError as error:
                if error.status != 500 or time.monotonic() - began > _HICCUP:
                    raise
            except ValueError:
                raise RunError(f"{self.host} does not answer like a Kubernetes API server.") from None
            time.sleep(0.5)

    def stream(self, path: str, *, timeout: float, **query: str) -> urllib3.BaseHTTPResponse:
        """One try at a watch or a log. Reading it raises urllib3's errors, also after `timeout` s of silence."""
        return self._send("GET", path, None, query, timeout=timeout, preload=False)

    def _unless_missing(self, method: str, path: str, body: Object | None = None) -> Object | None:
        with tolerating(404):
            return self.request(method, path, body)
        return None

    def _send(
        self, method: str, path: str, body: Object | None, query: dict[str, str], *, timeout: float, preload: bool
    ) -> urllib3.BaseHTTPResponse:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Content-Type": content, "User-Agent": "fms-perf"}
        if authorization := self.authorization():
            headers["Authorization"] = authorization
        try:
            response = self._pool.request(
                method,
                f"{self.host}{path}?{urlencode({key: value for key, value in query.items() if value})}",
                body=None if body is None else json.dumps(body).encode(),
                headers=headers,
                timeout=urllib3.Timeout(connect=min(10, timeout), read=timeout),
                retries=False,
                preload_content=preload,
            )
            message = _message(response.data) if response.status >= 300 else ""
        except urllib3.exceptions.HTTPError as error:
            self._last_outage = time.monotonic()
            raise self._unreachable(str(error.__cause__ or error)) from None
        settling = time.monotonic() - self._last_outage < _SETTLING
        if response.status in _TRANSIENT or (response.status in (401, 403, 500) and settling):
            raise self._unreachable(message)
        self._reached = True
        if response.status == 401:
            raise ApiError(401, f"{self.host} does not accept the credentials. Log in again, as with `oc login`.")
        if response.status >= 300:
            advice = " `fms-perf doctor` lists the permissions that are missing." * (" cannot " in message)
            raise ApiError(response.status, f"The cluster refused: {message.rstrip('.')}.{advice}")
        return response

    def _unreachable(self, cause: str) -> Unreachable:
        return Unreachable(f"Cannot reach the cluster at {self.host}: {cause}. Check the network and --context.")


def _message(body: bytes) -> str:
    try:
        return str(json.loads(body)["message"])
    except ValueError, KeyError, TypeError:
        return body.decode(errors="replace").strip()[:200]


def connect(kubeconfig: Path | None = None, context: str | None = None, namespace: str | None = None) -> Cluster:
    """The cluster that kubectl would use. Nothing is sent yet."""
    import yaml
    from kubernetes import client, config

    files = str(kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config")
    paths = [Path(name).expanduser() for name in files.split(os.pathsep) if name]
    usable = os.pathsep.join(str(path) for path in paths if path.is_file() and path.stat().st_size)
    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and not kubeconfig and not context
    if not usable and not in_pod:
        raise UsageError(
            f"There is no kubeconfig at {files}. Log in with `oc login`, pass --kubeconfig, or compare packages on "
            "this machine, as in `fms-perf compare-images transformers==4.37.2 transformers==4.38.2`."
        )
    configuration = client.Configuration()
    try:
        if usable:
            merged = config.kube_config.KubeConfigMerger(usable)
            loader = config.kube_config.KubeConfigLoader(
                merged.config, context, config_base_path=None, config_persister=merged.save_changes
            )
            loader.load_and_set(configuration)
            default = loader.current_context["context"].get("namespace")
            entry = merged.config["clusters"].get_with_name(loader.current_context["context"]["cluster"])
            transport.set_proxy(configuration, entry["cluster"].safe_get("proxy-url"))
        else:
            config.load_incluster_config(configuration)
            default = (SERVICE_ACCOUNT / "namespace").read_text().strip()
            transport.set_proxy(configuration, None)
        given = {"--kubeconfig": kubeconfig, "--context": context}
        flags = [f"{flag}={value}" for flag, value in given.items() if value]
        return Cluster(configuration, namespace or default or "default", flags)
    except yaml.YAMLError:  # its message would quote the file, which holds credentials
        raise UsageError(f"The kubeconfig {usable} is not valid YAML.") from None
    except (config.ConfigException, OSError, TypeError, ValueError, AttributeError) as error:
        source = f"the kubeconfig {usable}" if usable else "the pod's service account"
        raise UsageError(f"Cannot use {source}: {str(error).rstrip('.')}. Check --kubeconfig and --context.") from None
