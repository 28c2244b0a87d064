"""Why a run stops, when its rounds cannot go on."""

from collections.abc import Mapping
from itertools import islice

from rolebus.runtime.bus import MessageBus
from rolebus.runtime.context import RunContext
from rolebus.runtime.turns import TurnLoop
from rolebus.schema import Message, StopReason
from rolebus.text import shorten

AT_A_LIMIT = tuple(map(StopReason, ("max_rounds", "max_iterations", "max_steps", "timeout", "budget")))

# The reason, and the sentence that explains it.
Outcome = tuple[StopReason, str | None]


def why_interrupted(turns: TurnLoop) -> Outcome:
    """For a round with unfinished turns. An error comes before a limit, and a limit before a wait."""
    if errors := turns.errors():
        return StopReason.ERROR, "\n".join(failure.text for failure in errors[:5])
    stop = min(turns.stops(), key=lambda stop: stop.reason is StopReason.WAITING)
    return stop.reason, stop.detail


def why_idle(context: RunContext, bus: MessageBus, doubtful_watches: Mapping[tuple[str, str], str]) -> Outcome:
    """For a run in which no role can act, or which a role has ended."""
    state = context.state
    if (ending := state.ending) is not None:
        return (StopReason.COMPLETED, None) if ending.error is None else (StopReason.FAILED, ending.error)
    if waits := [f"{name} is waiting for {what}." for name, what in islice(bus.waits(), 10)]:
        return StopReason.STALLED, f"Nobody can act. {' '.join(waits)}"
    causes = {message.cause_by for message in state.transcript} if doubtful_watches else set()
    seen = {"cause": causes, "role": state.woke}
    if mistakes := [text for (kind, name), text in doubtful_watches.items() if name not in seen[kind]]:
        return StopReason.STALLED, f"Nobody can act. {' '.join(mistakes)}"
    if not context.options.is_alone and (failure := _failed_code(state.transcript)):
        return StopReason.FAILED, f"The run ended on code that failed:\n{shorten(failure, 2000)}"
    return StopReason.COMPLETED, None


def _failed_code(transcript: list[Message]) -> str | None:
    """A failure among the latest round's results of code, since the user last spoke.

    A role that has said more since has gone on from its failure, as by a plan that ran the code again.
    """
    latest, later = None, set[str]()
    for message in reversed(transcript):
        # Not the attribute, which copies the payload.
        payload, round = message.__dict__["instruct_content"], message.id.partition(":")[0]
        if not message.sent_from or latest not in (None, round):
            break
        if hasattr(type(payload), "code_failure"):
            if (failure := payload.code_failure()) and message.sent_from not in later:
                return str(failure)
            latest = round
        later.add(message.sent_from)
    return None
