"""Takes the reasoning off the front of a model's reply."""

from __future__ import annotations

import re

# How models are trained to open and close their reasoning.
_TRAINED = {
    "<think>": "</think>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
    "<|channel>thought": "<channel|>",
    "<|channel|>analysis<|message|>": "<|channel|>final<|message|>",
}
# These may also be all that a prompt asked for.
_HABITUAL = {f"<{name}>": f"</{name}>" for name in ("thinking", "thought", "Thought")}
# These are there because a prompt asked, so a caller who takes the text may want them.
_ASKED_FOR = {f"<{name}>": f"</{name}>" for name in ("reasoning", "reflection", "scratchpad", "thoughts")}
_CLOSING = _TRAINED | _HABITUAL | _ASKED_FOR
_OPENED = re.compile(rf"\s*+({'|'.join(map(re.escape, _CLOSING))})")
_LINE_END = re.compile(r"[ \t]*+\r?(?:\n|\Z)")


def without_thoughts(text: str, for_value: bool = False) -> str:
    """A reply without the reasoning that leads it. `for_value` is for a reader who wants only its JSON or code."""
    start = 0
    while (opened := _OPENED.match(text, start)) and (for_value or opened[1] not in _ASKED_FOR):
        closing = _CLOSING[opened[1]]
        end = text.find(closing, opened.end())
        end = len(text) if end < 0 else end + len(closing)
        if end == len(text) and not for_value and opened[1] in _HABITUAL:
            break
        start = end
    start = start or _end_of_unopened(text)
    return text[start:].lstrip("\r\n") if start else text


def _end_of_unopened(text: str) -> int:
    """Some templates open the tag themselves, so only its end shows. A reply that speaks of the tag gives 0."""
    before, tag, after = text.partition("</think>")
    if not tag or "<think>" in before or before.startswith("```") or before.count("```") % 2:
        return 0
    line = before.rpartition("\n")[2]
    after_a_sentence = line.rstrip()[-1:] in ".!?。"
    if _LINE_END.match(after):
        ends = after_a_sentence or not line.endswith(" ")
    else:
        unescaped = line.replace("\\\\", "").replace('\\"', "")
        ends = after_a_sentence and not (unescaped.count('"') % 2 or line.count("`") % 2 or after.startswith(" "))
    return len(before) + len(tag) if ends else 0
