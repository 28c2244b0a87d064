"""Steps in a common form need no choice of tools, and some no model. That saves calls, and suits small models."""

from __future__ import annotations

import ast
import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any, Literal

from rolebus.playbooks import expressions
from rolebus.playbooks.execution import Execution, InvalidOperation, bind_arguments
from rolebus.playbooks.expressions import VARIABLE
from rolebus.playbooks.program import Playbook, name_key
from rolebus.runtime.context import warn
from rolebus.schema import as_text
from rolebus.text import suggestion
from rolebus.tools.tool import tool_name

_END = re.compile(r"(?:end|exit|stop|quit) (?:the )?program", re.IGNORECASE)
_ASSIGN = re.compile(rf"(?:set {VARIABLE.pattern} to |{VARIABLE.pattern} ?=(?!=) ?)(.+)", re.IGNORECASE)
_SAYING = "say|tell|greet|welcome|thank|introduce|announce|explain|present|show|inform|propose|suggest|reply|respond"
# A step with one of these has more to it than one operation.
_COMPOUND = re.compile(
    r"\b(?:if|unless|until|till|while|when|then|otherwise|each|convers\w*|artifact|meeting)\b|;"
    r"|(?:\band|[,.]) (?:ask|wait|call|return|end|exit|save|tell)\b",
    re.IGNORECASE,
)
_CALLING = re.compile(r"^(?:call|run|(?:have|hold|start) (?:an?|the)) ", re.IGNORECASE)
_ASKED_FOR = re.compile(
    rf"ask .{{1,60}}? for (?:(?:their|his|her|its|an?|another|the) )?{VARIABLE.pattern}", re.IGNORECASE
)
_NESTED = re.compile(r"\n *(?:- |```|~~~|<)")
_QUOTED = re.compile(r'"[^"]*"')
_UNSET: Any = object()


@dataclass(slots=True)
class Form:
    """What a step does. `value` is set where the step spells it out. `to` is an agent, "user", a tool or nobody."""

    kind: Literal["any", "end", "say", "ask", "wait", "return", "value", "call", "tool"]
    to: str = ""
    value: Any = _UNSET
    variable: str | None = None
    playbook: Playbook | None = None

    @property
    def needs_model(self) -> bool:
        return self.value is _UNSET and self.kind in ("any", "say", "ask", "return", "value")


def fill_in(text: str, variables: dict[str, Any]) -> str | None:
    """The text with each `{$x}` or `{x}` filled in, or None if a model has to work one out."""
    pieces = re.split(r"\{([^{}]{1,200})\}", text)
    try:
        pieces[1::2] = [as_text(expressions.value_of(expressions.expression(p), variables)) for p in pieces[1::2]]
    except ValueError:
        return None
    return "".join(pieces)


def inline_values(step: str, variables: dict[str, Any], target: str | None) -> str:
    """The step with short values in place of their names, which a small model would repeat as they are."""
    short = {name: text for name, value in variables.items() if len(text := as_text(value)) <= 80 and name != target}
    return re.sub(rf"{VARIABLE.pattern}\b(?![.\[]\w)", lambda found: short.get(found[1], found[0]), step)


def _value(node: ast.expr, variables: dict[str, Any]) -> Any:
    value = expressions.value_of(node, variables)
    if isinstance(node, ast.Constant) and isinstance(value, str) and (value := fill_in(value, variables)) is None:
        raise ValueError("a model has to fill it in")
    return value


def _literal(text: str, execution: Execution) -> Any:
    try:
        return _value(expressions.expression(text), execution.variables())
    except ValueError:
        for name in VARIABLE.findall(text) if re.fullmatch(r'\$[\w.]+|"[^"]*"', text) else ():
            if name not in execution.variables():
                hint = suggestion(name, execution.variables())
                warn(f"In {execution.playbook.name}, ${name} is not set, so the model has to supply it.{hint}")
        return _UNSET


def call_in(step: str) -> ast.Call | None:
    """The call that a step consists of, or assigns."""
    text = _first_sentence(step)
    text = _CALLING.sub("", assigned[3] if (assigned := _ASSIGN.fullmatch(text)) else text)
    try:
        node = expressions.expression(text) if text.endswith(")") else None
    except ValueError:
        return None
    return node if isinstance(node, ast.Call) and expressions.callee(node) else None


def _call_form(text: str, execution: Execution, tools: Container[str]) -> Form | None:
    """`Name(arguments)`, `Agent.Name(arguments)` or `Say(to, text)`; or a playbook without parameters, by name."""
    node, variables = call_in(text), execution.variables()
    name = expressions.callee(node) or "" if node else _CALLING.sub("", text)
    try:
        for owner, playbook in execution.callable_playbooks():
            if name_key(name) == name_key(playbook.name if owner == execution.role.name else owner + playbook.name):
                args, given = expressions.arguments_of(node, variables) if node else ([], {})
                return Form("call", owner, bind_arguments(playbook, args, given), playbook=playbook)
        if node and name_key(name) == "say" and len(node.args) == 2:
            to = expressions.value_of(node.args[0], {"user": "user"} | execution.role.peers() | variables)
            return Form("say", str(to), _value(node.args[1], variables))
        if node and tool_name(name.replace(".", "_")) in tools:
            return Form("tool", name, expressions.arguments_of(node, variables))
    except (ValueError, InvalidOperation):
        # The model has to work out the arguments, and then make the call.
        return Form("any")
    return Form("any") if node else None


def _addressee(words: list[str], execution: Execution) -> tuple[str, str]:
    """Whom the words after a verb name, and the rest of them."""
    known = {"user": "user", **execution.role.peers()}
    start = next((n for n, word in enumerate(words) if word.lower() not in ("to", "for", "the")), len(words))
    for end in range(min(start + 6, len(words)), start, -1):
        if (name := name_key("".join(words[start:end]))) in known:
            return known[name], " ".join(words[end:])
    return "", " ".join(words)


def _speech_form(text: str, execution: Execution) -> Form | None:
    verb, *words = text.split()
    verb, meeting = verb.lower(), execution.frame.meeting
    to, rest = _addressee(words, execution)
    bare = _QUOTED.sub("", rest)
    mentions_peer = not meeting and any(name in name_key(bare) for name in execution.role.peers() if len(name) > 2)
    if verb == "wait" and (to or meeting):
        return Form("ask", "user", "") if to == "user" else Form("wait", to)
    if verb == "ask" and rest.lower().startswith("yourself"):
        return Form("value")
    if meeting and not to:
        rest = re.sub(r"(?i)^(?:to )?(?:everyone|all|the meeting) ", "", rest)
    # A name that nobody has must not turn a private message into a public one.
    unknown_name = verb in ("tell", "ask", "inform") and not to and rest[:1].isupper()
    if _COMPOUND.search(bare) or (mentions_peer and not to) or unknown_name:
        return None
    value = _literal(rest, execution) if rest[:1] in ('"', "$") else _UNSET
    if verb == "ask":
        return Form("ask", to or ("" if meeting else "user"), value)
    if re.fullmatch(_SAYING, verb):
        return Form("say", "" if meeting and to in meeting.members else to, value)
    return None


def _simple_form(text: str, execution: Execution, tools: Container[str]) -> Form | None:
    if _END.fullmatch(text):
        return Form("end")
    if assigned := _ASSIGN.fullmatch(text):
        rest = assigned[3]
        form = _call_form(rest, execution, tools)
        if form is None and rest.lower().startswith("ask "):
            form = _speech_form(rest, execution)
        compound = _COMPOUND.search(_QUOTED.sub("", rest))
        form = form or Form("any" if compound else "value", "", _literal(rest, execution))
        form.variable = assigned[1] or assigned[2]
        return form
    if text.lower().split()[0] == "return":
        value = _literal(text[7:], execution) if text[7:] else None
        says_more = _COMPOUND.search(text) or text.lower().startswith("return to ")
        return None if value is _UNSET and says_more else Form("return", value=value)
    return _call_form(text, execution, tools) or _speech_form(text, execution)


def _first_sentence(step: str) -> str:
    """The step's own sentence on one line, without what is nested in it."""
    head = " ".join(line.strip() for line in _NESTED.split(step, 1)[0].split("\n"))
    return head.rstrip(". ") or head


def form_of(step: str, execution: Execution, tools: Container[str]) -> Form:
    """A step that names one variable that is not set yet gives it its result, and does so each time from then on."""
    text, plain = _first_sentence(step), not _NESTED.search(step) and len(step) <= expressions.MAX_CHARS
    form = (_simple_form(text, execution, tools) if plain else None) or Form("any")
    if form.variable is None and not re.match(r"(?i)(?:if|for|while|until|when|repeat|otherwise)\b", text):
        step_id = f"{execution.playbook.name}:{execution.frame.step}"
        unset = set(VARIABLE.findall(text)) - execution.variables().keys()
        if named := _ASSIGN.fullmatch(text) or _ASKED_FOR.match(text):
            form.variable = named[1] or named[2]
        elif len(unset) == 1 and form.kind not in ("return", "end"):
            form.variable = execution.role.targets[step_id] = unset.pop()
        else:
            form.variable = execution.role.targets.get(step_id)
    return form
