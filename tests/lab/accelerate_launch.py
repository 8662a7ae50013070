"""Stands in for the launcher of fms-hf-tuning's images, for one process: the same config, child and exit codes."""

import json
import os
import subprocess
import sys

USER_ERROR, INTERNAL_ERROR = 1, 203

with open(os.environ["SFT_TRAINER_CONFIG_JSON_PATH"]) as file:
    config = json.load(file)
os.makedirs(config["output_dir"], exist_ok=True)
code = subprocess.call([sys.executable, "-m", "tuning.sft_trainer"], env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"})
if not code:
    open(os.path.join(config["output_dir"], ".complete"), "w").close()
sys.exit(code if code in (0, USER_ERROR) else INTERNAL_ERROR)
