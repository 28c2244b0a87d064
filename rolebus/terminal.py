"""Reads a person's answer from the terminal."""

import os
import signal
import sys

from rolebus.text import printable


def has_terminal() -> bool:
    return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()


def discard_typed_input() -> None:
    """What was typed before a question was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


async def read_answer(question: str) -> str | None:
    """An answer of any length. A paste keeps its lines, and Alt+Enter adds one. None at the end of input."""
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
