"""Settings of which a trial would use one and drop the other without a word."""

import json
import logging
import re

from fms_perf.errors import UsageError
from fms_perf.spec.benchmark import Spec
from fms_perf.spec.workload import Dataset

log = logging.getLogger(__name__)

OWN_DATA = ("training_data_path", "data_config_path")
"""The arguments with which fms-hf-tuning reads its data itself."""
_SET_BY_TRIAL = re.compile(r'"name": "((?:PET_)?MASTER_(?:ADDR|PORT)|RANK|WORLD_SIZE|PET_N(?:NODES|PROC_PER_NODE))"')


def check(spec: Spec) -> None:
    """Not part of the model's validation, so that stored runs which have such a conflict still open."""
    workload = spec.workload
    if spec.pod_template and spec.backend_name == "local":
        log.warning("podTemplate has no effect on this machine. Use workload.env for variables.")
    elif names := dict.fromkeys(_SET_BY_TRIAL.findall(json.dumps(spec.pod_template, default=str))):
        log.warning("A trial sets %s itself, over podTemplate's. Use workload.env to insist.", ", ".join(names))
    if spec.trainer == "command":
        variants = [[variant.args, variant.env] for variant in spec.variants]
        text = json.dumps([workload.command, workload.args, workload.env, variants, spec.matrix], default=str)
        if workload.origin and (workload.model or workload.dataset != Dataset()):
            raise UsageError(f"The command of {workload.origin} chooses its own model and data. Change --command.")
        if not re.search("{dataset}|FMS_PERF_DATASET", text):
            _unused_dataset(workload.dataset, "the command has no {dataset}", "Put {dataset} where it takes its data.")
        if workload.model and not re.search(f"{{model}}|FMS_PERF_MODEL|{re.escape(workload.model)}", text):
            log.warning("The command has no {model}, so it trains %s only if it names it itself.", workload.model)
        return
    named = workload.args.get("model_name_or_path")
    if named and workload.model not in (None, named):
        raise UsageError(f"The model is {workload.model}, but args.model_name_or_path is {named}. Keep one.")
    for key in OWN_DATA:
        if workload.args.get(key):
            _unused_dataset(workload.dataset, f"args.{key} names the data", "Keep one.")


def _unused_dataset(dataset: Dataset, why: str, advice: str) -> None:
    if dataset.source != Dataset().source:
        raise UsageError(f"The dataset would not be used, since {why}. {advice}")
    if dataset != Dataset():  # DATASET_REPLICATION may have been set for another purpose
        log.warning("The settings of the dataset have no effect, since %s.", why)
