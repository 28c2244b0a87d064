"""A playbook as an action: runs its steps, or gives its description to the tool loop, or calls its function."""

from __future__ import annotations

import contextlib
from typing import Any, ClassVar

from pydantic_core import to_jsonable_python

from rolebus.actions.action import Named
from rolebus.actions.loop.calling import call_tool
from rolebus.errors import ModelError, UsageError, describe
from rolebus.llm.asking import ask
from rolebus.llm.window import single
from rolebus.playbooks import expressions, triggers
from rolebus.playbooks.execution import Execution, PythonFailed
from rolebus.playbooks.forms import Form, call_in, fill_in, form_of, inline_values
from rolebus.playbooks.frames import Frame, Suspended
from rolebus.playbooks.program import Placeholder
from rolebus.playbooks.tool_loop import named_tools, run_tool_loop
from rolebus.runtime import gate
from rolebus.runtime.context import here
from rolebus.runtime.effects import run_once
from rolebus.schema import as_text
from rolebus.text import sentence
from rolebus.tools.tool import tool_name


class _Step(str):
    """Stands for a step in the record. The step timeout bounds each of its calls, not the whole of it."""

    open_ended = True


# It has no docstring, since that would describe each playbook that lacks a description.
class PlaybookAction(Named):
    open_ended: ClassVar[bool] = True

    async def run(self, execution: Execution) -> None:
        if not isinstance(execution, Execution):
            raise UsageError(f"The playbook {self.name} runs only in its own agent. Send that agent a message.")
        frame, playbook = execution.frame, execution.playbook
        with contextlib.suppress(Suspended):
            if frame.description is None:
                texts = [await _part_text(part, execution) for part in playbook.description_parts]
                frame.description = "".join(texts).strip()
            if playbook.is_function:
                await _call_function(execution)
            elif playbook.steps:
                await _run_steps(execution)
            elif playbook.metadata.get("execution_mode") == "raw":
                execution.end(await ask(self.llm, single(f"{frame.description}\n\n{playbook.notes}".strip()), [], str))
            else:
                execution.end(await run_tool_loop(execution) or None, frame.ends_program)
            frame.done = True
            execution.end_meeting()


async def _part_text(part: str | Placeholder, execution: Execution) -> str:
    if isinstance(part, str):
        return part
    if (evaluate := execution.role.evaluators.get(part.source)) is not None:
        # Recorded, so that a resumed run and a replay get the same time or random number.
        return str(await run_once(f"{{{part.source}}}", lambda: evaluate(execution.variables()), [], {}, True))
    node = expressions.expression(part.source)
    try:
        if (name := expressions.callee(node)) is None:
            return as_text(expressions.value_of(node, execution.variables()))
        args, named = expressions.arguments_of(node, execution.variables())
    except ValueError as error:
        raise part.place.error(f"{{{part.source}}} cannot be filled in: {sentence(error)}") from None
    if execution.role.spec.find_playbook(name):
        return as_text(await execution.call_now(name, args, named))
    return await _use_tool(execution, name, args, named, f"{part.place}: {{{part.source}}} cannot be filled in.")


async def _use_tool(execution: Execution, name: str, args: list[Any], named: dict[str, Any], failure: str) -> str:
    tools, name = await named_tools(execution), tool_name(name.replace(".", "_"))
    parameters = list(tools[name].parameters.get("properties", ())) if name in tools else []
    if name in tools and len(args) > len(parameters):
        raise UsageError(f"{failure} {name} takes {len(parameters)} arguments, but was given {len(args)}.")
    call = {"id": "", "name": name, "arguments": dict(zip(parameters, args, strict=False)) | named}
    outcome = await call_tool(call, None, tools, None, 2)
    if outcome.get("error"):
        raise UsageError(f"{failure} {outcome['text']}")
    return str(outcome["text"])


async def _call_function(execution: Execution) -> None:
    """It is recorded with all that it did to its frame, so that a finished call is never made again."""
    tool, frame = execution.role.functions[execution.playbook.name], execution.frame

    async def body(arguments: dict[str, Any]) -> Any:
        try:
            value = await tool.invoke(tool.check_arguments(arguments), None)
            execution.end(to_jsonable_python(value, fallback=str), frame.ends_program)
        except (ModelError, UsageError):
            raise
        except Exception as error:
            return {"error": f"{execution.playbook.place}: {execution.playbook.name} raised {describe(error)}"}
        return {"frame": frame.model_dump()}

    outcome = await run_once(execution.playbook.name, body, [frame.arguments], {}, safe_to_repeat=False)
    if "error" in outcome:
        raise PythonFailed(outcome["error"])
    frame.__dict__.update(Frame.model_validate(outcome["frame"]).__dict__)


async def _record_step(execution: Execution) -> None:
    """Runs the frame's next step as a step of the run. A wait is no failure of that step."""
    name = f"{execution.playbook.name} step {execution.frame.step + 1}"

    async def finished(_: object) -> bool:
        with contextlib.suppress(Suspended):
            await _run_step(execution, execution.playbook.steps[execution.frame.step])
            return True
        return False

    if not await gate.act(here(), _Step(name), name, finished, (), {}):
        raise Suspended


async def _run_steps(execution: Execution) -> None:
    frame = execution.frame
    while not frame.done and (frame.interrupted or frame.step < len(execution.playbook.steps)):
        if frame.interrupted:
            await execution.resolve(waits := list(frame.waits))
            for wait in waits:
                execution.log(f"{wait.label} gave: {as_text(wait.value)}")
            frame.interrupted = False
            continue
        before = dict(frame.variables)
        await _record_step(execution)
        frame.step += 1
        if len(execution.stack) == 1 and not frame.done and (frame.heard or frame.variables != before):
            await _call_triggered(execution)


async def _call_triggered(execution: Execution) -> None:
    """Between two steps: calls the playbooks that the user's answers or the new variables trigger."""
    heard, execution.frame.heard = execution.frame.heard, []
    text = heard[-1].partition(": ")[2] if heard else None
    for playbook in await execution.role.judge_triggers(heard, execution.variables(), skip=execution.playbook.name):
        execution.call(execution.role.name, playbook, triggers.arguments_for(playbook, text, execution.variables()))
        execution.frame.interrupted = True


async def _run_step(execution: Execution, step: str) -> None:
    frame = execution.frame
    if frame.waits and frame.loop is None:
        result, variable = await _await_result(execution), frame.variable
    else:
        form = form_of(step, execution, await named_tools(execution) if call_in(step) else ())
        # The step may have set the variable itself before it had to wait.
        variable = frame.variable = form.variable if frame.loop is None else frame.variable
        before = dict(frame.variables)
        if form.needs_model or frame.loop is not None:
            shown = fill_in(step, execution.variables()) or step
            shown = shown if form.kind == "any" else inline_values(shown, execution.variables(), variable)
            form.value = await run_tool_loop(execution, shown, "value" if form.kind == "return" else form.kind)
        if frame.done:
            return
        result = await _perform(execution, form, step)
        if variable and frame.variables.get(variable) is not before.get(variable):
            variable = None
    if variable is not None:
        frame.variables[variable] = result
    frame.value = frame.value if frame.done or result is None else result


async def _await_result(execution: Execution) -> Any:
    wait = execution.frame.waits[0]
    result = await execution.result_of(wait)
    if result is not None:
        execution.log(f"{wait.label} gave: {as_text(result)}" if wait.label else as_text(result))
    return result


async def _perform(execution: Execution, form: Form, step: str) -> Any:
    match form.kind:
        case "end" | "return":
            execution.end(form.value if form.kind == "return" else None, program=form.kind == "end")
            return None
        case "say":
            execution.say(as_text(form.value), form.to)
            return form.value
        case "ask" if form.to == "user":
            return await execution.ask_user(as_text(form.value))
        case "ask":
            execution.ask(as_text(form.value), form.to)
        case "tool":
            place = execution.playbook.step_places[execution.frame.step]
            result = await _use_tool(execution, form.to, form.value[0], form.value[1], f"{place}: The step failed.")
            execution.log(f"{form.to} gave: {result}")
            return result
        case "wait":
            execution.wait_for_message(form.to)
        case "call" if form.playbook:
            execution.call(form.to, form.playbook, form.value)
        case _:
            if form.variable is None:
                execution.log(f"{step.partition(chr(10))[0]} Result: {as_text(form.value)}")
            return form.value
    return await _await_result(execution)
