"""The default model, `modelConfig` and `randomWeights`, for every trainer that loads a model with transformers."""

from __future__ import annotations

import functools
import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from fmsperf.channel import Failure, read_settings
from fmsperf.protocol import Settings
from fmsperf.workload import vocabulary

SMALL_LLAMA = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 2048,
    "use_cache": False,
}
# Four layers as wide as Llama 3.2 3B's, 503M parameters. Few, wide layers make long kernels, so that the GPU does not
# wait for Python. Each head has its own keys, since before Ampere SDPA has only its hungry math kernel for shared ones.
GPU_LLAMA = {
    **SMALL_LLAMA,
    "hidden_size": 3072,
    "intermediate_size": 8192,
    "num_hidden_layers": 4,
    "num_attention_heads": 24,
    "vocab_size": 16384,
    "tie_word_embeddings": True,
}


def describe_default(overrides: dict[str, Any], for_gpu: bool) -> str:
    model_type = overrides.get("model_type", "llama")
    shape = {**_base(model_type, for_gpu), **overrides}
    size = " ({num_hidden_layers} layers, hidden size {hidden_size})".format(**shape) if model_type == "llama" else ""
    return f"a random {model_type}{size}"


def _base(model_type: str, for_gpu: bool) -> dict[str, Any]:
    if model_type != "llama":
        return {"model_type": model_type, "decoder_start_token_id": 0}
    return GPU_LLAMA if for_gpu else SMALL_LLAMA


def write_default(folder: Path, overrides: dict[str, Any], for_gpu: bool = False) -> None:
    """A model folder without weights, which are drawn from the seed on loading."""
    config = {
        "vocab_size": vocabulary.VOCABULARY_SIZE,
        **_base(overrides.get("model_type", "llama"), for_gpu),
        "pad_token_id": vocabulary.PAD,
        "bos_token_id": vocabulary.BOS,
        "eos_token_id": vocabulary.EOS,
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary.write_tokenizer(folder)


def configured(config: Any, name: str, overrides: dict[str, Any]) -> Any:
    """Starts again from the file, so that derived values such as `head_dim` follow the overrides."""
    if unknown := [key for key in overrides if not hasattr(config, key)]:
        raise Failure(f"modelConfig has `{unknown[0]}`, which is no setting of a {config.model_type} model.")
    return type(config).from_dict({**type(config).get_config_dict(name)[0], **overrides}) if overrides else config


def patch_loading(module: Any) -> None:
    """Makes `from_pretrained` of the workload's model follow the workload."""
    settings = read_settings()
    workload = settings.workload
    if workload["randomWeights"] or workload["modelConfig"]:
        _follow_workload(module, settings)
    if workload["trainer"] == "fms" and not (workload["origin"] or "use_flash_attn" in workload["args"]):
        _allow_other_attention(module)


def _allow_other_attention(module: Any) -> None:
    """fms-hf-tuning asks for flash attention by default, also of a model that has none."""
    load = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(load)
    def from_pretrained(cls: Any, *args: Any, **kwargs: Any) -> Any:
        supported = any(getattr(cls, flag, False) for flag in ("_supports_flash_attn_2", "_supports_flash_attn"))
        if not supported and kwargs.get("attn_implementation") == "flash_attention_2":
            del kwargs["attn_implementation"]
        return load(cls, *args, **kwargs)

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def _follow_workload(module: Any, settings: Settings) -> None:
    workload = settings.workload
    load = module.PreTrainedModel.from_pretrained.__func__

    @functools.wraps(load)
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = str(pretrained_model_name_or_path)
        if name != settings.model:
            return load(cls, pretrained_model_name_or_path, *args, **kwargs)
        config = kwargs.pop("config", None) or cls.config_class.from_pretrained(name)
        try:
            config = configured(config, name, workload["modelConfig"])
        except Failure as failure:
            failure.report()
            raise
        if not workload["randomWeights"]:
            return load(cls, name, *args, config=config, **kwargs)
        config.name_or_path = name
        wanted = {key: kwargs.get(key) for key in ("torch_dtype", "dtype", "attn_implementation")}
        return _random(cls, config, {key: value for key, value in wanted.items() if value not in (None, "auto")})

    module.PreTrainedModel.from_pretrained = classmethod(from_pretrained)


def _random(cls: Any, config: Any, options: dict[str, Any]) -> Any:
    torch = sys.modules["torch"]
    # Drawing billions of weights takes a CPU minutes. With several processes the model may fit only once sharded.
    alone = os.environ.get("WORLD_SIZE", "1") == "1" and hasattr(torch.device, "__enter__")
    with torch.device("cuda") if alone and torch.cuda.is_available() else nullcontext():
        model = cls._from_config(config, **options)
    # Releases initialise differently, which would look like a change in the loss.
    torch.manual_seed(read_settings().seed)
    for _, weights in sorted(model.named_parameters()):
        if weights.dim() > 1:
            weights.data.normal_(std=getattr(config, "initializer_range", 0.02))
    return model
