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
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from rolebus.errors import UsageError
from rolebus.llm.local.cache import publish
from rolebus.llm.local.checkpoint import Checkpoint, read_checkpoint, refusal
from rolebus.llm.local.metadata import describe_network, describe_tokenizer, head_counts
from rolebus.llm.local.progress import Progress
from rolebus.llm.local.sources import Source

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
    weights = source.fetch(checkpoint.weight_files)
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
        closing(gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[checkpoint.architecture.network])) as writer,
        Progress(f"Converting {label}", sum(tensor.size for tensor in tensors)) as progress,
    ):
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        describe_network(writer, checkpoint)
        describe_tokenizer(writer, checkpoint)
        for tensor in tensors:
            writer.add_tensor_info(tensor.name, tensor.shape, np.dtype(np.float32), tensor.size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        progress.update(done := 0)
        for tensor in tensors:
            writer.write_tensor_data(_encode(tensor, checkpoint.config))
            progress.update(done := done + tensor.size)


def _encode(tensor: _Tensor, config: dict[str, Any]) -> NDArray[Any]:
    values = tensor.load()
    for suffix, heads in zip(("attn_q.weight", "attn_k.weight"), head_counts(config), strict=True):
        if tensor.name.endswith(suffix):
            # Transformers rotates a head's first half against its second; llama.cpp rotates neighbouring rows.
            values = values.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
    blocks = (values[start : start + _ROWS_AT_ONCE] for start in range(0, len(values), _ROWS_AT_ONCE))
    return np.concatenate([gguf.quantize(block.astype(np.float32), tensor.kind) for block in blocks])
