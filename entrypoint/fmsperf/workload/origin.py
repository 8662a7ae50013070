"""What Kubernetes and fms-hf-tuning's launcher would do for someone's real job."""

from __future__ import annotations

import base64
import json
import os
import re
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure

CONFIG_PATH, CONFIG_TEXT = "SFT_TRAINER_CONFIG_JSON_PATH", "SFT_TRAINER_CONFIG_JSON_ENV_VAR"


def given_config() -> dict[str, Any] | None:
    """The fms-hf-tuning config that the pod's environment names."""
    text, path = os.environ.get(CONFIG_TEXT), os.environ.get(CONFIG_PATH)
    if not (text or path):
        return None
    source = CONFIG_TEXT if text else f"{CONFIG_PATH} ({path})"
    try:
        config = json.loads(base64.b64decode(text) if text else Path(str(path)).read_bytes())
    except (OSError, ValueError) as error:
        raise Failure(f"Cannot read the config in {source}: {error}.") from None
    if not isinstance(config, dict):
        raise Failure(f"The config in {source} is not a JSON object.")
    return config


def expanded(word: str) -> str:
    """As Kubernetes expands a container's command."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: os.environ.get(match[1], match[0]) if match[1] else "$", word)
