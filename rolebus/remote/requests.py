"""The host's request for a remote turn. It holds only what the guest does not have yet."""

import dataclasses
from typing import Any

from rolebus.edits import Edit
from rolebus.environment.router import Router
from rolebus.events import Changes
from rolebus.files.recorded import RecordedFiles
from rolebus.ledger.codec import encode
from rolebus.ledger.format import Writer, message_row, state_rows
from rolebus.ledger.packing import Packer
from rolebus.remote.role import RemoteRunner
from rolebus.remote.transport import Envelope
from rolebus.runtime.cache import turn_digest
from rolebus.runtime.context import Turn
from rolebus.runtime.run import Run
from rolebus.schema import Message


class Requests:
    """What one guest has been told about the run."""

    def __init__(self, guest: str) -> None:
        self._guest = guest
        self._introduced = False
        self._messages: list[Message] = []
        self._places: dict[str, int] = {}
        self._artifacts: dict[str, str] = {}
        self._attached = 0
        # The roster's version, and the state's log with how much of it, that the guest has.
        self._version, self._log, self._logged = -1, list[Edit](), 0
        self.files = RecordedFiles()

    def for_turn(
        self, run: Run, runner: RemoteRunner, turn: Turn, arrived: list[Message], news: list[Message]
    ) -> Envelope:
        state, new = run.state, run.state.transcript[len(self._messages) :]
        self._places |= {message.id: place for place, message in enumerate(new, len(self._messages))}
        self._messages += new
        _, after, known = runner.synced if runner.synced and runner.synced[0] == self._guest else ("", None, 0)
        files = _differences(self.files.contents, state.files.contents)
        request = {
            "type": "turn",
            "role": runner.name,
            "turn": [turn.round, turn.number, turn.message_count],
            "sent": dict(run.bus.boxes[runner.name].sent),
            "run": None if self._introduced else _introduction(run),
            "transcript": [message_row(message) for message in new],
            "artifacts": _differences(self._artifacts, state.artifacts),
            "files": files,
            "attached": list(map(Writer(Packer()).row, state.attached[self._attached :])),
            "after": after,
            "changes": Writer(Packer()).changes("", Changes({} if after else runner.attributes.edits)),
            "memory": self._rows(runner.memory()[known:]),
            "arrived": self._rows(arrived),
            "news": self._rows(news),
            "calls": encode(state.calls.export(turn_digest(turn.name, turn.number))),
            # A role with several actions publishes the results that someone waits for.
            "watched": runner.rc.env.message_router.watched(runner.name) if len(runner.causes()) > 1 else [],
            "guidance": list(state.calls.guidance),
            "recipe": [runner.recipe, runner.origin] if runner.recipe and not after else None,
            "world": self._world(runner.rc.env.message_router, runner.name),
        }
        self._introduced, self._artifacts, self._attached = True, dict(state.artifacts), len(state.attached)
        self.files.apply(files)
        return request

    def _world(self, router: Router, role: str) -> Envelope:
        """The roster if it has changed, the state or its new edits, and the role's own changes in this round."""
        shared, own = router.world.shared, router.world.rosters.get(role, {})
        shared.log = log = [] if shared.log is None else shared.log
        is_known = log is self._log
        team = (
            None
            if self._version == router.version
            else {r.name: r.description().get("kinds", []) for r in router.runners()}
        )
        world = {
            "team": team,
            "state": None if is_known else encode(shared.saved),
            "edits": state_rows(log[self._logged :]) if is_known else [],
            "is_lazy": shared.is_lazy,
            "own_edits": [state_rows(edits) for edits in shared.edits.get(role, ())],
            "own_roster": {name: new and new.rc.runner.remote_classes() for name, new in own.items()},
        }
        self._version, self._log, self._logged = router.version, log, len(log)
        return world

    def _rows(self, messages: list[Message]) -> list[Any]:
        """A message of the transcript goes by its place there. Ids recur from run to run, so they do not settle it."""
        places = (self._places.get(message.id, -1) for message in messages)
        return [
            place if place >= 0 and self._messages[place] is message else message_row(message)
            for place, message in zip(places, messages, strict=True)
        ]


def _differences(old: dict[str, str], new: dict[str, str]) -> dict[str, str | None]:
    return {name: new.get(name) for name in old | new if old.get(name) != new.get(name)}


def _introduction(run: Run) -> dict[str, Any]:
    options = run.context.options
    return {
        "id": run.context.run_id,
        "started": run.state.started.time,
        "setting": options.setting,
        "limits": dataclasses.asdict(options.limits),
        "allowed_tools": options.allowed_tools,
        "stream": run.log.hooks is not None and run.log.hooks.want_text,
        "channels": run.state.started.channels,
    }
