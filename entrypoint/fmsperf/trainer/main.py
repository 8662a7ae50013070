"""The built-in trainer: a plain Hugging Face Trainer, which needs only torch, transformers and accelerate."""

from __future__ import annotations

import dataclasses
import difflib
import multiprocessing
import os
import sys
from typing import Any

from fmsperf.channel import Failure, read_settings
from fmsperf.phases import phases
from fmsperf.probe import turns
from fmsperf.protocol import Settings
from fmsperf.trainer import garbage
from fmsperf.trainer.examples import Examples, tokenizer_of
from fmsperf.whole_run.preparation import PHASE
from fmsperf.workload import defaults
from fmsperf.workload.order import Skips

LORA = {"r": 8, "lora_alpha": 32, "lora_dropout": 0.05, "target_modules": None}
# Beside the Trainer's arguments we take these, under fms-hf-tuning's names.
OWN = (
    *("max_seq_length", "dataset_text_field", "response_template"),
    *("torch_dtype", "use_flash_attn", "attn_implementation", "trust_remote_code", "peft_method", *LORA),
)


def build(settings: Settings) -> Any:
    import transformers

    from fmsperf.trainer.feed import Feed, OrderedTrainer

    turns.import_ahead()
    garbage.after_imports()
    phases.end("imports")
    workload, given = settings.workload, defaults.arguments(settings)
    args = _training_arguments({key: value for key, value in given.items() if key not in OWN})
    remote = {"trust_remote_code": True} if given.get("trust_remote_code") else {}
    config = transformers.AutoConfig.from_pretrained(settings.model, **remote)
    model = _model(settings.model, config.is_encoder_decoder, given, remote)
    tokens: dict[str, Any] = {"vocabulary_size": model.config.vocab_size, "seq2seq": config.is_encoder_decoder}
    if workload["model"] and workload["dataset"]["source"] != "random-tokens":
        tokens.update(tokenizer_of(settings.model, **remote))
    limit = min(given["max_seq_length"], getattr(model.config, "max_position_embeddings", sys.maxsize))
    model = _with_adapter(model, given, args)
    phases.end("model")

    batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    examples = Examples(workload["dataset"], given, limit, **tokens)
    feed = Feed(examples, Skips(workload["skipTrainIterationRange"]), batch, args.data_seed or args.seed)
    args.max_steps = defaults.planned_steps(vars(args), examples.dataset.size, batch)
    if not examples.endless:
        phases.end("dataset")
        feed.prepare(defaults.steps_to_feed(settings, args.max_steps), args.max_steps)
    phases.end(PHASE)
    return OrderedTrainer(model, args, feed, pad=max(0, getattr(config, "pad_token_id", None) or 0))


def _training_arguments(given: dict[str, Any]) -> Any:
    import torch
    import transformers

    fields = {field.name: field for field in dataclasses.fields(transformers.TrainingArguments) if field.init}
    for name, value in given.items():
        if name not in fields:
            close = difflib.get_close_matches(name, [*fields, *OWN], n=1)
            advice = f"Did you mean `{close[0]}`?" if close else "Remove it from `args`."
            raise Failure(f"`{name}` is not a Trainer argument in transformers {transformers.__version__}. {advice}")
        if isinstance(value, str) and isinstance(fields[name].default, (int, float)):
            raise Failure(f"args.{name} is the text {value!r}, and must be a number, true or false.")
    if not torch.cuda.is_available():
        for engine in {"deepspeed", "fsdp"} & {name for name, value in given.items() if value}:
            raise Failure(
                f"Without a GPU the Trainer ignores args.{engine}. Use GPUs, or your own loop with --command."
            )
        given = {"dataloader_pin_memory": False, **given}
        if "WORLD_SIZE" in os.environ or not torch.backends.mps.is_available():
            given.setdefault("use_cpu" if "use_cpu" in fields else "no_cuda", True)
    if "WORLD_SIZE" in os.environ:
        given.setdefault("ddp_find_unused_parameters", False)
    try:
        return transformers.TrainingArguments(**given)
    except (TypeError, ValueError) as error:
        raise Failure(f"The Trainer refuses its arguments: {error}") from None


def _model(name: str, seq2seq: bool, given: dict[str, Any], options: dict[str, Any]) -> Any:
    import torch
    import transformers

    if dtype := given.get("torch_dtype"):
        if not isinstance(getattr(torch, str(dtype), None), torch.dtype):
            raise Failure(f"args.torch_dtype is {dtype!r}. Use float32, bfloat16 or float16.")
        options = {**options, "torch_dtype": getattr(torch, dtype)}
    elif int(transformers.__version__.partition(".")[0]) >= 5:
        options = {**options, "dtype": torch.float32}  # From 5.0 the default is the checkpoint's, which is other work.
    if attention := "flash_attention_2" if given.get("use_flash_attn") else given.get("attn_implementation"):
        options = {**options, "attn_implementation": attention}
    transformers.set_seed(given["seed"])
    kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    return kind.from_pretrained(name, **options)


def _with_adapter(model: Any, given: dict[str, Any], args: Any) -> Any:
    method = given.get("peft_method")
    if method in (None, "none"):
        return model
    if method != "lora":
        raise Failure(f"args.peft_method is {method!r}. The built-in trainer has only `lora`.")
    try:
        import peft
    except ModuleNotFoundError:
        raise Failure("LoRA needs the peft package. Add it to the variant, as in IMAGE+peft.", "dependency") from None
    options = {name: given.get(name, default) for name, default in LORA.items()}
    if options["target_modules"] == ["all-linear"]:
        options["target_modules"] = "all-linear"
    if args.gradient_checkpointing:
        model.enable_input_require_grads()
    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    return peft.get_peft_model(model, peft.LoraConfig(task_type=task, **options))


def main() -> int:
    os.environ.setdefault("USE_TORCH", "1")  # Otherwise transformers imports TensorFlow and JAX where it finds them.
    if sys.platform == "linux":  # From Python 3.14, each loader worker would import torch anew.
        multiprocessing.set_start_method("fork", force=True)
    garbage.before_imports()
    try:
        build(read_settings()).train()
    except Failure as failure:
        failure.report()
        return 1
    return 0
