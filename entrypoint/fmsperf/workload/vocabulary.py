"""The words of the synthetic dataset, each one token to a real tokenizer too, and the default model's tokenizer."""

from __future__ import annotations

import json
import re
import zlib
from pathlib import Path

WORDS = """
about after again air all also always and animal answer any area around ask back be because before begin between big
book both boy build but by call can car carry change child city close cold come country cut day do door down draw
each early earth eat end enough even every example eye face fact family far fast father feel few field find fire first
fish follow food for form four friend from give go good great green group grow half hand hard have head hear help here
high hold home horse house how idea if in just keep kind know land large last late learn leave left letter life light
like line list little live long look make man many map mean might mile more most mother mountain move much music must
name near need never new next night not now number of often old on once only open or other our out over own page paper
part people picture place plant play point put question read right river road rock room run same say school sea second
see set ship should show side small so some song soon sound start state still stop story study such sun take talk tell
than that the then there these thing think this three through time to together too tree try turn two under until up
use very walk want watch water way well what when where which while white who why will with wood word work world write
year young
""".split()  # noqa: SIM905
PAD, BOS, EOS, UNKNOWN = range(4)
TOKENS = ["<pad>", "<s>", "</s>", "<unk>", "\n", "###", "Input", "Label", ":", *WORDS]
VOCABULARY_SIZE = 320
_IDS = {token: index for index, token in enumerate(TOKENS)}
_TOKEN = r"\n|#+|\w+|[^\w\s]"


def encode(text: str) -> list[int]:
    """Needs no library. Other words are spread over the vocabulary, so that any text has something to learn."""
    first = _IDS[WORDS[0]]
    return [_IDS.get(word) or first + zlib.crc32(word.encode()) % len(WORDS) for word in re.findall(_TOKEN, text)]


def write_tokenizer(folder: Path) -> None:
    """The same vocabulary, for trainers that load it with AutoTokenizer."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    spare = {f"<spare{index}>": index for index in range(len(TOKENS), VOCABULARY_SIZE)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": TOKENS[index], **flags} for index in (PAD, BOS, EOS, UNKNOWN)],
        "pre_tokenizer": {"type": "Split", "pattern": {"Regex": _TOKEN}, "behavior": "Removed", "invert": True},
        "model": {"type": "WordLevel", "vocab": {**_IDS, **spare}, "unk_token": TOKENS[UNKNOWN]},
    }
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": 2048,
        "model_input_names": ["input_ids", "attention_mask"],
        **dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), TOKENS)),
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
