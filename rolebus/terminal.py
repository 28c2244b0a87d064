"""Reads a person's answer from the terminal, or through a notebook's input."""

import asyncio
import contextvars
import os
import signal
import sys
import threading
from concurrent.futures import Future

from rolebus.text import printable


def has_terminal() -> bool:
    return _in_notebook() or (sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty())


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


async def _read_in_notebook(question: str) -> str | None:
    """On a thread, so that the other roles go on. None if the notebook takes no input, as under nbclient."""
    import ctypes

    answer: Future[str | None] = Future()

    def read() -> None:
        try:
            answer.set_result(input(f"{printable(question)}\n"))
        except (EOFError, NotImplementedError, KeyboardInterrupt):
            answer.set_result(None)
        except Exception as error:
            answer.set_exception(error)

    # The kernel tells by the context which cell is asking.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(read,), daemon=True)
    thread.start()
    try:
        # It polls, since the kernel's loop acts on an interrupt only when something else wakes it.
        while not answer.done():
            await asyncio.sleep(0.05)
        return answer.result()
    finally:
        if not answer.done():
            # Only this ends the kernel's wait. A thread that went on waiting would take the next question's answer.
            interrupt = ctypes.py_object(KeyboardInterrupt)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), interrupt)
            thread.join(1)


def discard_typed_input() -> None:
    """What was typed before a question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def read_answer(question: str) -> str | None:
    """An answer of any length. A paste keeps its lines, and Alt+Enter adds one. None at the end of input."""
    if _in_notebook():
        return await _read_in_notebook(question)
    from prompt_toolkit import PromptSession
    from prompt_toolkit.input import create_input
    from prompt_toolkit.input.typeahead import clear_typeahead
    from prompt_toolkit.key_binding import KeyBindings
    from prompt_toolkit.output import create_output

    keys, source, screen = KeyBindings(), create_input(sys.stdin), create_output(sys.stderr)
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    keys.add("c-c")(lambda _: os.kill(os.getpid(), signal.SIGINT))
    # A terminal that does not say where its cursor is would hold up each answer.
    setattr(screen, "enable_cpr", False)  # noqa: B010
    session: PromptSession[str] = PromptSession(input=source, output=screen, key_bindings=keys)
    with source.raw_mode():
        clear_typeahead(source)
        discard_typed_input()
        print(f"\n{printable(question)}\n> ", end="\r", file=sys.stderr, flush=True)
        try:
            return await session.prompt_async("> ", handle_sigint=False, set_exception_handler=False)
        except EOFError:
            return None
