"""Conversion of made-up checkpoints, which llama.cpp can load but which say nothing."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx2
import pytest

from rolebus.errors import UsageError
from rolebus.llm.providers.embedded.server import _servers, serve
from rolebus.llm.providers.embedded.weights import gguf_for, parse

pytestmark = pytest.mark.model

WIDTH = 64
SCALES = {"attention_multiplier": 0.125, "embedding_multiplier": 12, "residual_multiplier": 0.25, "logits_scaling": 8.0}
GRANITE = {"architectures": ["GraniteForCausalLM"], **SCALES}
LLAMA = {"architectures": ["LlamaForCausalLM"]}
WORDS = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
DIGITS_THEN_WORDS = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, WORDS]}
# The sentence by which llama.cpp recognises Granite's template.
THINK = "Write your thoughts between <think></think> and write your response between <response></response>"
TEMPLATE = (
    '{% if thinking %}{{ "' + THINK + '" }}{% endif %}'
    "{% for message in messages %}[{{ message.role }}]{{ message.content }}<|end_of_text|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
HELLO = {"role": "user", "content": "Hello"}


@pytest.fixture
def folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    monkeypatch.setenv("ROLEBUS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ROLEBUS_THREADS", "1")
    yield tmp_path
    if server := _servers.pop(parse(f"local:{tmp_path}"), None):
        server.stop()


def make_up(folder: Path, config: dict[str, Any], split: dict[str, Any] = WORDS) -> str:
    """Write a model of one layer into `folder`, and return its name."""
    import numpy as np
    from safetensors.numpy import save_file

    # Byte-level BPE spells a new line as Ċ and a space as Ġ.
    tokens = ["<|end_of_text|>", "Ċ", "Ġ", "ĊĊ", *map(chr, range(33, 127))]
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": 1}
    files = {
        "config.json": {**sizes, "vocab_size": len(tokens), "tie_word_embeddings": True, **config},
        "tokenizer.json": {
            "added_tokens": [{"id": 0, "content": tokens[0], "special": True}],
            "normalizer": None,
            "pre_tokenizer": split,
            "post_processor": None,
            "model": {"type": "BPE", "vocab": {text: n for n, text in enumerate(tokens)}, "merges": [["Ċ", "Ċ"]]},
        },
        "tokenizer_config.json": {"bos_token": tokens[0], "eos_token": tokens[0], "chat_template": TEMPLATE},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    shapes = {
        "embed_tokens": (len(tokens), WIDTH),
        "norm": (WIDTH,),
        **{f"layers.0.{name}_layernorm": (WIDTH,) for name in ("input", "post_attention")},
        **{f"layers.0.self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"},
        **{f"layers.0.mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")},
    }
    weights = {f"model.{name}.weight": np.ones(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    return f"local:{folder}"


def metadata(model: str) -> dict[str, Any]:
    import gguf

    return {key: field.contents() for key, field in gguf.GGUFReader(gguf_for(parse(model))).fields.items()}


def post(model: str, path: str, **body: Any) -> Any:
    endpoint = serve(model)
    key = {"Authorization": f"Bearer {endpoint.api_key}"}
    return httpx2.post(endpoint.base_url.removesuffix("/v1") + path, json=body, headers=key, timeout=60).json()


def test_granite_keeps_its_four_multipliers(folder: Path) -> None:
    fields = metadata(make_up(folder, GRANITE))
    assert fields["general.architecture"] == "granite"
    assert {key: value for key, value in fields.items() if key.endswith("scale")} == {
        "granite.attention.scale": 0.125,
        "granite.embedding_scale": 12,
        "granite.residual_scale": 0.25,
        "granite.logit_scale": 8,
    }


def test_llama_gets_no_multipliers_and_keeps_its_template(folder: Path) -> None:
    fields = metadata(make_up(folder, LLAMA | SCALES))
    assert (fields["general.architecture"], fields["tokenizer.chat_template"]) == ("llama", TEMPLATE)
    assert not [key for key in fields if key.endswith("scale")]


@pytest.mark.parametrize(("split", "pieces"), [(WORDS, ["\n", "\n", "1"]), (DIGITS_THEN_WORDS, ["\n\n", "1"])])
def test_text_is_split_as_the_tokenizer_says(folder: Path, split: dict[str, Any], pieces: list[str]) -> None:
    reply = post(make_up(folder, GRANITE, split), "/tokenize", content="\n\n1", with_pieces=True)
    assert [token["piece"] for token in reply["tokens"]] == pieces


def test_granite_gets_no_thoughts_before_a_forced_start(folder: Path) -> None:
    messages = [HELLO, {"role": "assistant", "content": "Good"}]
    assert post(make_up(folder, GRANITE), "/apply-template", messages=messages)["prompt"].endswith("[assistant]Good")


def test_granite_may_not_think_under_a_schema(folder: Path) -> None:
    shape = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"type": "object"}}}
    request = {"messages": [HELLO], "response_format": shape, "max_tokens": 1, "verbose": True}
    reply = post(make_up(folder, GRANITE), "/v1/chat/completions", **request)
    grammar = reply["__verbose"]["generation_settings"]["grammar"]
    assert grammar and "<think>" not in grammar


def test_the_edited_template_renders_the_same_words(folder: Path) -> None:
    reply = post(make_up(folder, GRANITE), "/apply-template", messages=[HELLO], chat_template_kwargs={"thinking": True})
    assert reply["prompt"].startswith(f"{THINK}[user]Hello")


@pytest.mark.parametrize(
    ("change", "split", "reason"),
    [
        ({"logits_scaling": None}, WORDS, "gives no logits_scaling"),
        ({"residual_multiplier": 0}, WORDS, "gives no residual_multiplier"),
        ({"architectures": ["GraniteMoeForCausalLM"]}, WORDS, "only LlamaForCausalLM and GraniteForCausalLM"),
        ({"architectures": [["GraniteForCausalLM"]]}, WORDS, "its architecture"),
        ({}, WORDS | {"add_prefix_space": True}, "its tokenizer"),
        ({}, {"pretokenizers": [WORDS, {"type": "Punctuation"}]}, "its tokenizer"),
        ({}, {"pretokenizers": ["ByteLevel"]}, "its tokenizer"),
    ],
)
def test_an_unusual_granite_is_refused(
    folder: Path, change: dict[str, Any], split: dict[str, Any], reason: str
) -> None:
    with pytest.raises(UsageError, match=reason):
        serve(make_up(folder, GRANITE | change, split))
