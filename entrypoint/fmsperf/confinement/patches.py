"""The patches that protect a real job. Each fails closed."""

from fmsperf.channel import read_settings
from fmsperf.patches import Patch

_OF_A_REAL_JOB = {
    "transformers.training_args": "confine_arguments",
    "transformers.trainer": "never_resume",
    "huggingface_hub.hf_api": "disable_uploads",
    "wandb": "disable_wandb",
    "mlflow.tracking._tracking_service.utils": "confine_mlflow",
    "aim.sdk.repo_utils": "confine_aim",
}
PATCHES = [
    Patch(target, f"workload.isolation:{function}", otherwise="fail")
    for target, function in _OF_A_REAL_JOB.items()
    if read_settings().workload["origin"]
]
