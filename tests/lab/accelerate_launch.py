"""Stands in for the launcher of fms-hf-tuning's images, for one process: the same config, child and exit codes."""

import json
import os
import subprocess
import sys
from pathlib import Path

USER_ERROR, INTERNAL_ERROR = 1, 203

output = Path(json.loads(Path(os.environ["SFT_TRAINER_CONFIG_JSON_PATH"]).read_text())["output_dir"])
output.mkdir(parents=True, exist_ok=True)
code = subprocess.call([sys.executable, "-m", "tuning.sft_trainer"], env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"})
if not code:
    (output / ".complete").touch()
sys.exit(code if code in (0, USER_ERROR) else INTERNAL_ERROR)
