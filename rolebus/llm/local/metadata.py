"""The part of a GGUF file that describes the network and its tokenizer."""

from __future__ import annotations

from typing import Any

from gguf import GGUFWriter, TokenType

from rolebus.llm.local.checkpoint import Checkpoint


def head_counts(config: dict[str, Any]) -> tuple[int, int]:
    """The numbers of query heads and of key heads."""
    return config["num_attention_heads"], config.get("num_key_value_heads") or config["num_attention_heads"]


def describe_network(writer: GGUFWriter, checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    heads, key_heads = head_counts(config)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config.get("max_position_embeddings", 2048))
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(float((config.get("rope_parameters") or config).get("rope_theta", 10_000)))
    writer.add_layer_norm_rms_eps(config.get("rms_norm_eps", 1e-6))
    for name, key in checkpoint.architecture.scales.items():
        writer.add_float32(key.format(arch=writer.arch), float(config[name]))


def describe_tokenizer(writer: GGUFWriter, checkpoint: Checkpoint) -> None:
    model = checkpoint.tokenizer["model"]
    known = {number: (text, TokenType.NORMAL) for text, number in model["vocab"].items()}
    for added in checkpoint.tokenizer.get("added_tokens", ()):
        known[added["id"]] = (added["content"], TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED)
    # The embedding may have more rows than the tokenizer has tokens.
    tokens = [known.get(n, (f"[PAD{n}]", TokenType.UNUSED)) for n in range(checkpoint.config["vocab_size"])]
    texts = [text for text, _ in tokens]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(checkpoint.pre_tokenizer)
    writer.add_token_list(texts)
    writer.add_token_types([kind for _, kind in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in model["merges"]])
    writer.add_add_bos_token(False)
    writer.add_chat_template(checkpoint.chat_template)
    for key, add in (
        ("bos_token", writer.add_bos_token_id),
        ("eos_token", writer.add_eos_token_id),
        ("unk_token", writer.add_unk_token_id),
        ("pad_token", writer.add_pad_token_id),
    ):
        if token := checkpoint.tokenizer_config.get(key):
            add(texts.index(token if isinstance(token, str) else token["content"]))
