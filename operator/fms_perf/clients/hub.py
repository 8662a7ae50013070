"""The config.json of a model, from its folder or from the Hugging Face hub."""

import functools
import json
import logging
import os
import re
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)


@functools.lru_cache(maxsize=1024)
def folder_config(model: str) -> dict[str, Any] | None:
    """Of a model in a folder on this machine."""
    try:
        config = json.loads((Path(model).expanduser() / "config.json").read_bytes())
    except OSError, RuntimeError, ValueError:
        return None
    return config if isinstance(config, dict) else None


@functools.lru_cache(maxsize=1024)
def model_config(model: str) -> dict[str, Any] | None:
    """Of a model in a folder or on the hub. Honours HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE."""
    import requests

    from fms_perf.clients import web

    if (config := folder_config(model)) is not None:
        return config
    problem = "it is not on this machine"
    offline = os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "on", "true", "yes")
    if not offline and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model, re.ASCII):
        endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        token = os.environ.get("HF_TOKEN", "").strip()
        login = web.Authorization(f"Bearer {token}" if web.is_token(token) else None)
        try:
            reply = requests.get(f"{endpoint}/{model}/resolve/main/config.json", auth=login, timeout=10)
            if reply.ok and isinstance(config := reply.json(), dict):
                return config
            problem = f"the hub answered {reply.status_code}"
        except (requests.RequestException, ValueError) as error:
            problem = f"the hub could not be asked ({web.cause(error, ca_variable='REQUESTS_CA_BUNDLE')})"
    log.warning("The experts of %r were not counted, as %s. Cells that cannot divide them will fail.", model, problem)
    return None
