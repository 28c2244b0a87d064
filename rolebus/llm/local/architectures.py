"""The networks and tokenizers that conversion knows.

Every network here has Llama's tensors, in Llama's layout. One that does not needs more than a row.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gguf import MODEL_ARCH, Keys


@dataclass(frozen=True)
class Architecture:
    network: MODEL_ARCH
    scales: dict[str, str] = field(default_factory=dict)
    """The GGUF key for each multiplier in config.json."""
    template_edits: dict[str, str] = field(default_factory=dict)
    """Replacements in the chat template's source. They must not change what it renders."""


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

PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "smollm": [_DIGITS, _WORDS],
    # Granite 3.3's. "refact", which its vocabulary suggests, splits white space before a digit in another way.
    "gpt-2": [_WORDS],
}
"""llama.cpp's name for each way of splitting text, and its steps in tokenizer.json.

The wrong name degrades replies without an error.
"""
