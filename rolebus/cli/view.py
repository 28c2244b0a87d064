"""Progress on stderr: a live view on a terminal, plain lines anywhere else. Both are hooks."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from rolebus import events
from rolebus.logs import logger
from rolebus.schema import ALL, NONE, Usage, as_text
from rolebus.text import printable, shorten

_MESSAGE_CHARS = 6000
_ROLES_SHOWN = 4
_LINES_SHOWN = 12


def amounts(usage: Usage) -> str:
    return f"{usage.total_tokens:,} tokens, {'cost unknown' if usage.cost is None else f'${usage.cost:.4f}'}"


class PlainView:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(file=sys.stderr, highlight=False, soft_wrap=True)
        self._quiet = quiet
        self._usage = Usage()

    def write(self, text: str, style: str = "") -> None:
        self._console.print(Text(printable(text), style))

    def on_step_started(self, event: events.StepStarted) -> None:
        if event.kind == "action" and event.parent is None and not self._quiet:
            self.write(f"[round {event.round}] {event.role}: {event.name} ({amounts(self._usage)} so far)", "dim")

    def on_step_finished(self, event: events.StepFinished) -> None:
        self._usage += event.usage or Usage()

    def on_message_published(self, event: events.MessagePublished) -> None:
        message = event.message
        if event.role and not self._quiet:
            to = "" if message.send_to & {ALL, NONE} else f" to {', '.join(sorted(message.send_to))}"
            self.write(f"{message.sent_from}{to}:", "bold cyan")
            self.write(shorten(message.content.rstrip(), _MESSAGE_CHARS) + "\n")

    def on_tool_called(self, event: events.ToolCalled) -> None:
        if not self._quiet:
            self.write(f"{event.role} calls {event.name} {shorten(as_text(event.arguments), 300)}", "cyan")

    def on_tool_returned(self, event: events.ToolReturned) -> None:
        if not self._quiet:
            self.write(shorten(event.text.rstrip(), 600), "red" if event.is_error else "dim")

    def close(self) -> None:
        """Plain lines leave nothing to tidy."""


class LiveView(PlainView):
    """Adds a footer with who is acting and their text so far."""

    def __init__(self) -> None:
        super().__init__(quiet=False)
        self._round = 0
        self._acting: dict[int, tuple[str, str]] = {}
        self._text: dict[str, str] = {}
        self._asking = 0
        self._spinner = Spinner("dots")
        self._live = Live(console=self._console, get_renderable=self._footer, transient=True, refresh_per_second=8)

    def _footer(self) -> Group:
        # Called from rich's thread, so it reads copies.
        acting = list(dict(list(self._acting.values())).items())
        rows = []
        for role, action in acting[:_ROLES_SHOWN]:
            rows.append(Text(printable(f"{role}: {action}"), "bold cyan"))
            lines = Text(printable(self._text.get(role, "")), "dim").wrap(self._console, self._console.width)
            rows += list(lines)[-_LINES_SHOWN // min(len(acting), _ROLES_SHOWN) :]
        self._spinner.text = Text(f"round {self._round}, {len(acting)} acting, {amounts(self._usage)}")
        return Group(*rows, self._spinner)

    def on_step_started(self, event: events.StepStarted) -> None:
        self._round = event.round
        if not self._live.is_started:
            super().on_step_started(event)
        if event.kind == "action" or event.parent is None:
            self._acting[event.step] = event.role, event.name if event.kind == "action" else "thinking"

    def on_step_finished(self, event: events.StepFinished) -> None:
        super().on_step_finished(event)
        self._acting.pop(event.step, None)
        self._text.pop(event.role, None)

    def on_text_delta(self, event: events.TextDelta) -> None:
        self._text[event.role] = "" if event.restart else (self._text.get(event.role, "") + event.text)[-2000:]
        # Not before the first text: until then the embedded model may be drawing its own progress bar.
        if not self._asking:
            self._live.start(refresh=True)

    def on_question_asked(self, event: events.QuestionAsked) -> None:
        self._asking += 1
        self._live.stop()

    def on_question_answered(self, event: events.QuestionAnswered) -> None:
        self._asking = max(self._asking - 1, 0)

    def close(self) -> None:
        self._live.stop()


@contextlib.contextmanager
def watching(quiet: bool) -> Iterator[PlainView]:
    view = LiveView() if sys.stderr.isatty() and not quiet else PlainView(quiet)
    with contextlib.suppress(ValueError):
        logger.remove(0)
    sink = logger.add(
        lambda line: view.write(str(line).rstrip(), "yellow"),
        level="WARNING" if quiet else "INFO",
        format="{level}: {message}",
        diagnose=False,
    )
    try:
        yield view
    finally:
        logger.remove(sink)
        view.close()
