"""What `podman login` or `docker login` saved for a registry."""

import base64
import json
import logging
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fms_perf.clients.registry.reference import DOCKER_HUB, DOCKER_HUB_NAMES, Reference

log = logging.getLogger(__name__)

REFRESH_TOKEN = "<token>"
"""The user name by which Docker marks a secret as an OAuth refresh token."""


@dataclass(frozen=True)
class Login:
    user: str
    secret: str = field(repr=False)


def find(image: Reference) -> Login | None:
    for path in _files():
        try:
            if path.is_file() and (login := _from_config(json.loads(path.read_bytes()), image)):
                return login
        except (OSError, ValueError, KeyError, TypeError, AttributeError, subprocess.TimeoutExpired) as error:
            # The error's own text could quote a secret.
            log.warning("Cannot use the registry logins in %s (%s). Log in again.", path, type(error).__name__)
    return None


def _files() -> list[Path]:
    """In podman's order."""
    env, home = os.environ, Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home raises under a uid with no name
    if named := env.get("REGISTRY_AUTH_FILE"):
        return [Path(named)]
    podman = [env.get("XDG_RUNTIME_DIR"), env.get("XDG_CONFIG_HOME") or home / ".config"]
    docker = env.get("DOCKER_CONFIG") or home / ".docker"
    return [*(Path(folder, "containers", "auth.json") for folder in podman if folder), Path(docker, "config.json")]


def _from_config(config: dict[str, Any], image: Reference) -> Login | None:
    keys = {_scope(key): key for key in config.get("auths", {})}
    within = [scope for scope in keys if f"{image.host}/{image.path}/".startswith(f"{scope}/")]
    key = keys[max(within, key=len)] if within else None
    entry = config["auths"][key] if key else {}
    for server, helper in config.get("credHelpers", {}).items():
        if _scope(server) == image.host:
            return _from_helper(helper, server)
    if entry.get("identitytoken"):
        return Login(REFRESH_TOKEN, entry["identitytoken"])
    if entry.get("auth"):
        user, _, secret = base64.b64decode(entry["auth"]).decode().partition(":")
        return Login(user, secret)
    if entry.get("username"):
        return Login(entry["username"], entry["password"])
    return _from_helper(config["credsStore"], key) if key and config.get("credsStore") else None


def _scope(key: str) -> str:
    """The host, or host and namespace, that a key stands for. In a URL only the host counts."""
    _, is_url, rest = key.rpartition("://")
    host, slash, path = rest.rstrip("/").partition("/")
    host = DOCKER_HUB if host in DOCKER_HUB_NAMES else host.lower()
    return host if is_url else host + slash + path


def _from_helper(helper: str, server: str) -> Login | None:
    done = subprocess.run(
        [f"docker-credential-{helper}", "get"], input=server.encode(), capture_output=True, timeout=30
    )
    if done.returncode:
        return None
    answer = json.loads(done.stdout)
    return Login(answer["Username"], answer["Secret"])
