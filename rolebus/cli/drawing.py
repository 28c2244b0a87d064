"""A team with its flows and playbooks, as text and as a Mermaid diagram."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import count

from rolebus.actions.action import Action
from rolebus.cli.graph import Wiring
from rolebus.flows import DoWhile, Flow, If, Parallel, While
from rolebus.playbooks.program import Agent
from rolebus.playbooks.role import PlaybookRole
from rolebus.schema import ALL, as_text


def _flow_lines(node: Action, paused: frozenset[str]) -> list[str]:
    head = ["(suspend)"] if node.name in paused else []
    if not isinstance(node, Flow):
        return [*head, node.name]

    def under(title: str, *nodes: Action) -> list[str]:
        return [title, *(f"  {line}" for each in nodes for line in _flow_lines(each, paused | node.suspend_before))]

    first, *rest = node.nodes
    if isinstance(node, If):
        return head + under(f"if {first.name}:", rest[0]) + (under("else:", rest[1]) if rest[1:] else [])
    if isinstance(node, While):
        return head + under(f"while {first.name}:", *rest)
    if isinstance(node, DoWhile):
        return [*head, *under("do:", first), f"while {rest[0].name}"]
    if isinstance(node, Parallel):
        return head + under("at once:", *node.nodes)
    return head + under("in order:" if node.name == node.derive_name() else f"{node.name}:", *node.nodes)


def _playbook_lines(agent: Agent) -> Iterator[str]:
    for playbook in agent.all_playbooks:
        given = (
            f"${n}={as_text(playbook.defaults[n])}" if n in playbook.defaults else f"${n}" for n in playbook.parameters
        )
        steps = f"{len(playbook.steps)} step{'s' * (len(playbook.steps) != 1)}"
        kind = (
            "Python"
            if playbook.is_function
            else steps
            if playbook.steps
            else playbook.metadata.get("execution_mode", "ReAct")
        )
        flags = [name for name in ("public", "meeting") if playbook.metadata.get(name)]
        yield f"{playbook.name}({', '.join(given)}): {', '.join([kind, *flags])}"
        yield from (f"  trigger: {' '.join(trigger.split())}" for trigger in playbook.triggers)


def text_of(wiring: Wiring) -> str:
    heard: dict[str, list[str]] = {name: [] for name in wiring.roles}
    for edge in wiring.edges:
        what = edge.cause or "a message by name"
        heard[edge.target].append(f"  {'wakes for' if edge.wakes else 'sees'} {what} from {edge.source or 'you'}")
    lines = []
    for name, role in wiring.roles.items():
        if isinstance(role, PlaybookRole):
            lines += [
                f"{name} ({'a person' if role.is_human else 'agent'})",
                *(f"  {n}" for n in _playbook_lines(role.spec)),
            ]
            continue
        actions = ", ".join(action.name for action in role.actions) or "no actions"
        lines.append(f"{name} ({'a person, ' if role.is_human else ''}{role.react_mode}): {actions}")
        lines += sorted(heard[name], key=lambda line: line.startswith("  sees"))
        lines += ["  wakes for every broadcast"] if ALL in role.watch else []
        lines += ["  sees every broadcast"] if role.sees == "all" else []
        if role.wait_for == "idle":
            lines.append(f"  waits for {', '.join(wiring.watched_roles(role)) or 'no role'} to be idle")
        elif role.wait_for is not None:
            lines.append(f"  waits for {'all of them' if role.wait_for == 'all' else ', '.join(sorted(role.wait_for))}")
        lines += [f"  {n}" for flow in role.actions if isinstance(flow, Flow) for n in _flow_lines(flow, frozenset())]
    return "\n".join(lines)


def _label(text: str) -> str:
    return '"' + re.sub(r"[^\w .,-]", lambda found: f"#{ord(found[0])};", text) + '"'


# The loose ends of a part of a diagram: each a node, and the arrow that leaves it.
Ends = list[tuple[str, str]]


def _chart(node: Action, ends: Ends, lines: list[str], ids: Iterator[int]) -> Ends:
    def box(shape: str, name: str, before: Ends) -> str:
        lines.append(f"{(id := f'node{next(ids)}')}{shape[0]}{_label(name)}{shape[1]}")
        lines.extend(f"{source} {arrow} {id}" for source, arrow in before)
        return id

    if not isinstance(node, Flow):
        return [(box("[]", node.name, ends), "-->")]
    first, *rest = node.nodes
    if isinstance(node, If):
        test = box("{}", first.name, ends)
        yes, no = [(test, "-->|yes|")], [(test, "-->|no|")]
        return _chart(rest[0], yes, lines, ids) + (_chart(rest[1], no, lines, ids) if rest[1:] else no)
    if isinstance(node, While | DoWhile):
        condition, body = (first, rest[0]) if isinstance(node, While) else (rest[0], first)
        test = box("{}", condition.name, ends if isinstance(node, While) else [])
        entries = [(test, "-->|yes|"), *([] if isinstance(node, While) else ends)]
        back = _chart(body, entries, lines, ids)
        lines.extend(f"{source} {arrow} {test}" for source, arrow in back)
        return [(test, "-->|no|")]
    if isinstance(node, Parallel):
        return [end for each in node.nodes for end in _chart(each, ends, lines, ids)]
    for each in node.nodes:
        ends = _chart(each, ends, lines, ids)
    return ends


def mermaid_of(wiring: Wiring) -> str:
    nodes = {"": "idea"} | {name: f"role{place}" for place, name in enumerate(wiring.roles, 1)}
    lines = ['idea(["idea"])', *(f"{nodes[name]}[{_label(name)}]" for name in wiring.roles)]
    for edge in wiring.edges:
        label = _label(edge.cause or "by name")
        lines.append(f"{nodes[edge.source]} {'-->' if edge.wakes else '-.->'}|{label}| {nodes[edge.target]}")
    ids = count(1)
    for name, role in wiring.roles.items():
        for flow in (action for action in role.actions if isinstance(action, Flow)):
            inner: list[str] = []
            _chart(flow, [], inner, ids)
            id = f"flow{next(ids)}"
            lines += [f"subgraph {id} [{_label(flow.name)}]", *(f"    {line}" for line in inner), "end"]
            lines.append(f"{nodes[name]} --- {id}")
    return "\n    ".join(["flowchart LR", *lines])
