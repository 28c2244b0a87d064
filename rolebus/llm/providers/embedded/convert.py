"""Safetensors to GGUF, a tensor at a time, so that memory does not grow with the model."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (teaches numpy the bfloat16 that most weights are stored in)
import numpy as np
from gguf import GGMLQuantizationType as Kind
from gguf import GGUFWriter, TokenType
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rolebus.errors import UsageError
from rolebus.llm.providers.embedded.cache import Source, progress, publish
from rolebus.llm.providers.embedded.checkpoint import Checkpoint, read_checkpoint, refusal

DEFAULT_QUANTISATION = "Q8_0"
_QUANTISATIONS = ("Q8_0", "Q4_0", "F16")
_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class _Tensor:
    name: str
    shape: tuple[int, ...]
    kind: Kind
    load: Callable[[], NDArray[Any]]

    @property
    def size(self) -> int:
        return math.prod(gguf.quant_shape_to_byte_shape(self.shape, self.kind))


def converted_name(quantisation: str) -> str:
    return f"converted-{quantisation or DEFAULT_QUANTISATION}.gguf"


def convert(source: Source, quantisation: str, folder: Path) -> Path:
    """Write the model in `source` into `folder`. The caller holds the folder's lock."""
    checkpoint = read_checkpoint(source)
    quantisation = quantisation or DEFAULT_QUANTISATION
    if quantisation not in _QUANTISATIONS:
        raise UsageError(
            f"{source.label} has no GGUF file, and rolebus cannot convert it to {quantisation}. "
            f"Choose one of {', '.join(_QUANTISATIONS)}."
        )
    weights = [source.fetch(name) for name in checkpoint.weight_files]
    target, partial = folder / converted_name(quantisation), folder / "converting.part"
    try:
        with ExitStack() as stack:
            shards = [stack.enter_context(safe_open(path, framework="numpy")) for path in weights]
            _write(partial, source.label, checkpoint, _plan(shards, checkpoint, Kind[quantisation]))
        publish(partial, target)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise refusal(source, f"its files are damaged or unusual ({error})") from error
    finally:
        partial.unlink(missing_ok=True)
    return target


def _plan(shards: list[Any], checkpoint: Checkpoint, wanted: Kind) -> list[_Tensor]:
    config = checkpoint.config
    names = gguf.get_tensor_name_map(checkpoint.architecture.network, config["num_hidden_layers"])
    tensors = []
    for shard in shards:
        for key in shard.keys():  # noqa: SIM118  (a shard is not iterable)
            if key.endswith("rotary_emb.inv_freq"):
                continue
            if (name := names.get_name(key, try_suffixes=(".weight",))) is None:
                raise ValueError(f"unknown tensor {key}")
            shape = tuple(shard.get_slice(key).get_shape())
            tensors.append(_Tensor(name, shape, _kind(name, shape, wanted), functools.partial(shard.get_tensor, key)))
    present = {tensor.name for tensor in tensors}
    # llama.cpp would take the embedding in its place, and the model would talk nonsense.
    if not config.get("tie_word_embeddings") and "output.weight" not in present:
        raise ValueError("no lm_head.weight")
    # Sorted, so that the result does not depend on how the weights were sharded.
    return sorted(tensors, key=lambda tensor: tensor.name)


def _kind(name: str, shape: tuple[int, ...], wanted: Kind) -> Kind:
    if len(shape) == 1:
        return Kind.F32
    if shape[-1] % gguf.GGML_QUANT_SIZES[wanted][0]:
        return Kind.F16
    # These two decide every token, and lose the most at four bits.
    if wanted is Kind.Q4_0 and name in ("token_embd.weight", "output.weight"):
        return Kind.Q8_0
    return wanted


def _write(path: Path, label: str, checkpoint: Checkpoint, tensors: list[_Tensor]) -> None:
    with (
        closing(GGUFWriter(path, gguf.MODEL_ARCH_NAMES[checkpoint.architecture.network])) as writer,
        progress(f"Converting {label}", sum(tensor.size for tensor in tensors)) as report,
    ):
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        _describe_network(writer, checkpoint)
        _describe_tokenizer(writer, checkpoint)
        for tensor in tensors:
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        report(done := 0)
        for tensor in tensors:
            writer.write_tensor_data(_encode(tensor, checkpoint.config))
            report(done := done + tensor.size)


def _encode(tensor: _Tensor, config: dict[str, Any]) -> NDArray[Any]:
    values = tensor.load()
    for suffix, heads in zip(("attn_q.weight", "attn_k.weight"), _head_counts(config), strict=True):
        if tensor.name.endswith(suffix):
            # Transformers rotates a head's first half against its second; llama.cpp rotates neighbouring rows.
            values = values.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    blocks = (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(block.astype(np.float32), tensor.kind) for block in blocks])


def _head_counts(config: dict[str, Any]) -> tuple[int, int]:
    """The numbers of query heads and of key heads."""
    return config["num_attention_heads"], config.get("num_key_value_heads") or config["num_attention_heads"]


def _describe_network(writer: GGUFWriter, checkpoint: Checkpoint) -> None:
    config = checkpoint.config
    heads, key_heads = _head_counts(config)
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


def _describe_tokenizer(writer: GGUFWriter, checkpoint: Checkpoint) -> None:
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
    for kind in ("bos", "eos", "unk", "pad"):
        if token := checkpoint.tokenizer_config.get(f"{kind}_token"):
            getattr(writer, f"add_{kind}_token_id")(texts.index(token if isinstance(token, str) else token["content"]))
