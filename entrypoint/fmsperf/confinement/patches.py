"""What confinement changes in the libraries of the image."""

from __future__ import annotations

import os

from fmsperf.patches import Patch
from fmsperf.protocol import Variable

PATCHES = [
    Patch("transformers.training_args", "confinement.resuming:overwrite_output", otherwise="fail"),
    Patch("transformers.trainer", "confinement.resuming:never_resume", otherwise="fail"),
    Patch("lightning.pytorch.trainer.trainer", "confinement.resuming:never_resume", otherwise="fail"),
    Patch("pytorch_lightning.trainer.trainer", "confinement.resuming:never_resume", otherwise="fail"),
    Patch("torch", "confinement.resuming:hide_checkpoints"),
    Patch("certifi", "confinement.services:trust_the_gateway"),
    Patch("huggingface_hub.hf_api", "confinement.services:skip_hub_writes"),
    Patch("huggingface_hub.repocard", "confinement.services:do_without_model_cards"),
    Patch("google.cloud.storage.blob", "confinement.services:skip_google_uploads"),
    Patch("wandb", "confinement.services:disable_wandb"),
    Patch("mlflow.tracking._tracking_service.utils", "confinement.services:keep_mlflow_local"),
    Patch("aim.sdk.repo_utils", "confinement.services:keep_aim_local"),
] * (Variable.CONFINED in os.environ)
