"""A playbook as an action: walks its steps, or gives its description to the tool loop, or calls its function."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, ClassVar

from pydantic_core import to_jsonable_python

from rolebus.actions.action import Named
from rolebus.actions.loop.calling import carry_out
from rolebus.errors import ModelError, UsageError
from rolebus.llm.asking import ask
from rolebus.llm.window import single
from rolebus.playbooks import expressions
from rolebus.playbooks.forms import Form, call_in, filled, form_of, spelt_out
from rolebus.playbooks.frames import Frame, Suspended
from rolebus.playbooks.offer import named_tools, tool_name
from rolebus.playbooks.program import Placeholder, key
from rolebus.playbooks.starting import interrupt
from rolebus.playbooks.thinking import think
from rolebus.playbooks.work import PythonFailed, Work
from rolebus.runtime.effects import once
from rolebus.runtime.gate import describe
from rolebus.runtime.iterations import count_afresh, here
from rolebus.schema import as_text
from rolebus.text import sentence


class _Step(str):
    """Stands for a step in the record. The step timeout bounds each of its calls, not the whole of it."""

    open_ended = True


class PlaybookAction(Named):
    open_ended: ClassVar[bool] = True

    async def run(self, work: Work) -> None:
        if not isinstance(work, Work):
            raise UsageError(f"The playbook {self.name} runs only in its own agent. Send that agent a message.")
        frame, playbook = work.frame, work.playbook
        with contextlib.suppress(Suspended):
            if frame.description is None:
                frame.description = "".join([await _piece(piece, work) for piece in playbook._pieces]).strip()
            if playbook._function:
                await _call_function(work)
            elif playbook.steps:
                await _walk(work)
            elif playbook.metadata.get("execution_mode") == "raw":
                work.end(await ask(self.llm, single(f"{frame.description}\n\n{playbook.notes}".strip()), [], str))
            else:
                answer = await think(work)
                work.end(answer or None, frame.ends_program)
            frame.done = True
            work.adjourn()


async def _piece(piece: str | Placeholder, work: Work) -> str:
    if isinstance(piece, str):
        return piece
    node = expressions.expression(piece.source)
    try:
        if (name := expressions.callee(node)) is None:
            return as_text(expressions.value_of(node, work.variables()))
        args, named = expressions.arguments_of(node, work.variables())
    except ValueError as error:
        raise piece.place.fault(f"{{{piece.source}}} cannot be filled in: {sentence(error)}") from None
    if key(name) in {key(each.name) for each in work.role.spec._all()}:
        return as_text(await work.call_now(name, args, named))
    return await _use_tool(work, name, args, named, f"{piece.place}: {{{piece.source}}} cannot be filled in.")


async def _use_tool(work: Work, name: str, args: list[Any], named: dict[str, Any], failure: str) -> str:
    tools, name = await named_tools(work), tool_name(name.replace(".", "_"))
    parameters = list(tools[name].parameters.get("properties", ())) if name in tools else []
    if name in tools and len(args) > len(parameters):
        raise UsageError(f"{failure} {name} takes {len(parameters)} arguments, but was given {len(args)}.")
    call = {"id": "", "name": name, "arguments": dict(zip(parameters, args, strict=False)) | named}
    (outcome,) = await carry_out([call], tools, None, 2)
    if outcome.get("error"):
        raise UsageError(f"{failure} {outcome['text']}")
    return str(outcome["text"])


async def _call_function(work: Work) -> None:
    """It is recorded with all that it did to its frame, so that a finished call is never made again."""
    tool, frame = work.role.functions[work.playbook.name], work.frame

    async def body(arguments: dict[str, Any]) -> Any:
        try:
            work.end(to_jsonable_python(await tool.invoke(tool.check_arguments(arguments), None), fallback=str))
        except (ModelError, UsageError):
            raise
        except Exception as error:
            return {"error": f"{work.playbook._place}: {work.playbook.name} raised {describe(error)}"}
        return {"frame": frame.model_dump()}

    outcome = await once(work.playbook.name, body, [frame.arguments], {}, safe_to_repeat=True)
    if "error" in outcome:
        raise PythonFailed(outcome["error"])
    frame.__dict__.update(Frame.model_validate(outcome["frame"]).__dict__)


async def _recorded(name: str, work: Callable[[], Awaitable[None]]) -> None:
    """Runs it as a step of the run. A wait is no failure of that step."""

    async def finished(_: object) -> bool:
        with contextlib.suppress(Suspended):
            await work()
            return True
        return False

    if not await here().turn.gate.act(here(), _Step(name), name, finished, (), {}):
        raise Suspended


async def _walk(work: Work) -> None:
    frame, steps = work.frame, work.playbook.steps
    while not frame.done and (frame.interrupted or frame.step < len(steps)):
        if frame.interrupted:
            await work.settle(waits := list(frame.waits))
            for wait in waits:
                work.note(f"{wait.label} gave: {as_text(wait.value)}")
            frame.interrupted = False
            continue
        before = dict(frame.variables)
        await _recorded(f"{work.playbook.name} step {frame.step + 1}", lambda: _step(work, steps[frame.step]))
        frame.step += 1
        if work.parent is None and not frame.done:
            frame.interrupted = await interrupt(work, state_changed=frame.variables != before)


async def _step(work: Work, step: str) -> None:
    frame = work.frame
    count_afresh()
    if frame.waits and frame.loop is None:
        result, variable = await _awaited(work), frame.variable
    else:
        form = form_of(step, work, await named_tools(work) if call_in(step) else ())
        # The step may have set the variable itself before it had to wait.
        variable = frame.variable = form.variable if frame.loop is None else frame.variable
        before = dict(frame.variables)
        if form.needs_words or frame.loop is not None:
            shown = filled(step, work.variables()) or step
            shown = shown if form.move == "any" else spelt_out(shown, work.variables(), variable)
            form.value = await think(work, shown, "value" if form.move == "return" else form.move)
        if frame.done:
            return
        result = await _move(work, form, step)
        if variable and frame.variables.get(variable) is not before.get(variable):
            variable = None
    if variable is not None:
        frame.variables[variable] = result
    frame.value = frame.value if frame.done or result is None else result


async def _awaited(work: Work) -> Any:
    wait = work.frame.waits[0]
    result = await work.outcome(wait)
    if result is not None:
        work.note(f"{wait.label} gave: {as_text(result)}" if wait.label else as_text(result))
    return result


async def _move(work: Work, form: Form, step: str) -> Any:
    match form.move:
        case "end" | "return":
            work.end(form.value if form.move == "return" else None, program=form.move == "end")
            return None
        case "say":
            work.say(as_text(form.value), form.to)
            return form.value
        case "ask" if form.to == "user":
            return await work.ask_user(as_text(form.value))
        case "ask":
            work.ask(as_text(form.value), form.to)
        case "tool":
            place = work.playbook._step_places[work.frame.step]
            result = await _use_tool(work, form.to, form.value[0], form.value[1], f"{place}: The step failed.")
            work.note(f"{form.to} gave: {result}")
            return result
        case "listen":
            work.listen(form.to)
        case "call":
            assert form.playbook is not None
            work.call(form.to, form.playbook, form.value)
        case _:
            if form.variable is None:
                work.note(f"{step.partition(chr(10))[0]} Result: {as_text(form.value)}")
            return form.value
    return await _awaited(work)
