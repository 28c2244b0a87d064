"""The description of a safetensors model, read and checked before any weights are fetched."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from gguf import MODEL_ARCH, Keys

from rolebus.errors import UsageError
from rolebus.llm.providers.embedded.cache import Source
from rolebus.text import decode

_INDEX = "model.safetensors.index.json"
_SIZES = ("hidden_size", "intermediate_size", "num_attention_heads", "num_hidden_layers", "vocab_size")


@dataclass(frozen=True)
class Architecture:
    network: MODEL_ARCH
    scales: dict[str, str] = field(default_factory=dict)
    """The GGUF key for each multiplier in config.json."""
    template_edits: dict[str, str] = field(default_factory=dict)
    """Replacements in the chat template's source. They must not change what it renders."""


# Every network here has Llama's tensors, in Llama's layout. One that does not needs more than a row.
ARCHITECTURES = {
    "LlamaForCausalLM": Architecture(MODEL_ARCH.LLAMA),
    "GraniteForCausalLM": Architecture(
        MODEL_ARCH.GRANITE,
        scales={
            "attention_multiplier": Keys.Attention.SCALE,
            "embedding_multiplier": Keys.LLM.EMBEDDING_SCALE,
            "residual_multiplier": Keys.LLM.RESIDUAL_SCALE,
            "logits_scaling": Keys.LLM.LOGIT_SCALE,
        },
        # llama.cpp takes a template with this sentence for that of a model that always thinks. It then puts empty
        # thoughts before a forced start, and lets a reply under a schema spend all its tokens on thoughts.
        # Splitting the Jinja string hides the sentence.
        template_edits={"<think></think> and write your response": '<think></think>" + " and write your response'},
    ),
}

_DIGITS = {"type": "Digits", "individual_digits": True}
_WORDS = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}

# llama.cpp's name for each way of splitting text, and its steps in tokenizer.json.
# The wrong name degrades replies without an error.
PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "smollm": [_DIGITS, _WORDS],
    # Granite 3.3's. "refact", which its vocabulary suggests, splits white space before a digit in another way.
    "gpt-2": [_WORDS],
}


@dataclass(frozen=True)
class Checkpoint:
    architecture: Architecture
    config: dict[str, Any]
    tokenizer: dict[str, Any]
    pre_tokenizer: str
    tokenizer_config: dict[str, Any]
    chat_template: str
    weight_files: list[str]


def read_checkpoint(source: Source) -> Checkpoint:
    """Raises `UsageError` for any model that conversion would get wrong."""
    config = _read_json(source, "config.json")
    match found := config.get("architectures"):
        case [str(name)] if name in ARCHITECTURES:
            architecture = ARCHITECTURES[name]
        case _:
            known = " and ".join(ARCHITECTURES)
            raise refusal(source, f"its architecture is {found}, and rolebus converts only {known}")
    _check_network(source, config, architecture)
    tokenizer = _read_json(source, "tokenizer.json")
    pre_tokenizer = _pre_tokenizer(source, tokenizer)
    tokenizer_config = _read_json(source, "tokenizer_config.json")
    template = _chat_template(source, tokenizer_config)
    for old, new in architecture.template_edits.items():
        template = template.replace(old, new)
    return Checkpoint(architecture, config, tokenizer, pre_tokenizer, tokenizer_config, template, _weight_files(source))


def refusal(source: Source, reason: str) -> UsageError:
    return UsageError(
        f"{source.label} has no GGUF file and cannot be converted: {reason}. "
        "Name a GGUF repository instead (their names usually end in -GGUF), or a .gguf file."
    )


def _read_json(source: Source, name: str) -> dict[str, Any]:
    if name not in source.names:
        raise refusal(source, f"it has no {name}")
    try:
        content = json.loads(source.fetch(name).read_bytes())
    except ValueError as error:
        raise refusal(source, f"its {name} is not JSON") from error
    if not isinstance(content, dict):
        raise refusal(source, f"its {name} is not a JSON object")
    return content


def _check_network(source: Source, config: dict[str, Any], architecture: Architecture) -> None:
    for key in ("rope_scaling", "attention_bias", "mlp_bias", "quantization_config", "rope_interleaved"):
        if config.get(key):
            raise refusal(source, f"it sets {key}")
    if (config.get("rope_parameters") or {}).get("rope_type", "default") != "default":
        raise refusal(source, "it scales its rotary embeddings")
    if config.get("hidden_act", "silu") != "silu":
        raise refusal(source, f"its activation is {config['hidden_act']}")
    # llama.cpp takes a zero to mean that there is no multiplier.
    for key in (*_SIZES, *architecture.scales):
        if not isinstance(config.get(key), int if key in _SIZES else int | float) or config[key] <= 0:
            raise refusal(source, f"its config.json gives no {key}")


def _pre_tokenizer(source: Source, tokenizer: dict[str, Any]) -> str:
    match tokenizer:
        case {
            "normalizer": None,
            "post_processor": None | {"type": "ByteLevel"},
            "pre_tokenizer": dict(split),
            "model": {"type": "BPE", "vocab": dict(), "merges": list(), **options},
        } if not options.get("byte_fallback") and not options.get("ignore_merges"):
            steps = split["pretokenizers"] if isinstance(split.get("pretokenizers"), list) else [split]
            for name, wanted in PRE_TOKENIZERS.items():
                if len(steps) == len(wanted) and all(map(_has_settings, steps, wanted)):
                    return name
    raise refusal(source, "its tokenizer is not SmolLM2's or Granite's kind, the only ones that rolebus converts")


def _has_settings(step: object, wanted: dict[str, Any]) -> bool:
    return isinstance(step, dict) and wanted.items() <= step.items()


def _chat_template(source: Source, tokenizer_config: dict[str, Any]) -> str:
    if "chat_template.jinja" in source.names:
        path = source.fetch("chat_template.jinja")
        try:
            return decode(path.read_bytes())
        except ValueError as error:
            raise refusal(source, "its chat_template.jinja is not text") from error
    if isinstance(template := tokenizer_config.get("chat_template"), str):
        return template
    raise refusal(source, "it has no chat template, so it is not an instruction-tuned model")


def _weight_files(source: Source) -> list[str]:
    files = ["model.safetensors"]
    if files[0] not in source.names and _INDEX in source.names:
        files = sorted(set(_read_json(source, _INDEX).get("weight_map", {}).values())) or files
    if missing := [name for name in files if name not in source.names]:
        raise refusal(source, f"it has no {missing[0]}")
    return files
