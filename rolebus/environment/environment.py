"""`Environment`: the roles, and the messages between them."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rolebus.environment.host import Host, Order
from rolebus.environment.routing import Routes
from rolebus.errors import UsageError
from rolebus.roles.role import Role
from rolebus.runtime.engine import Terms
from rolebus.runtime.limits import Limits
from rolebus.runtime.result import Result
from rolebus.runtime.turn import Turn, current
from rolebus.schema import Message, as_message
from rolebus.text import suggestion


def round_count(name: str, value: object) -> int | None:
    if value is None or (isinstance(value, int) and value >= 0):
        return value
    hint = " To give the idea, write idea=..." if isinstance(value, str) else ""
    raise UsageError(f"{name} is a number of rounds, or None for no limit; got {value!r}.{hint}")


class Environment:
    """`desc` is the setting, which every role's model is told."""

    def __init__(self, desc: str = "", roles: Iterable[Role] = ()) -> None:
        self.desc = desc
        self._routes = Routes()
        self._host = Host(self._routes)
        # A team puts its own here, with its limits, hooks and model.
        self._terms: Callable[[int | None], Terms] = lambda k: Terms(max_rounds=k, limits=Limits(), setting=self.desc)
        self.add_roles(roles)

    def add_role(self, role: Role) -> None:
        self.add_roles([role])

    def add_roles(self, roles: Iterable[Role]) -> None:
        """Hires all of the roles, in order, or refuses and hires none. A role leaves any environment it was in."""
        hired = [roles] if isinstance(roles, Role) else list(roles)
        if self._host.running:
            raise UsageError("Roles cannot join during a run. Inside a turn, use role.run() or a Team of their own.")
        for role in hired:
            if not isinstance(role, Role):
                raise UsageError(f"Expected a Role instance, such as Writer(); got {role!r}.")
            if role.rc.env is not None and role.rc.env._host.running:
                raise UsageError(f"{role.name} is at work in another team.")
        self._routes.add(hired)
        for role in hired:
            role.rc.env = self
            if role.rc._seat.waiting:
                self._host.expect(role.rc._seat)

    @property
    def roles(self) -> dict[str, Role]:
        """The roles by name, in hire order."""
        return dict(self._routes.roles)

    def get_role(self, name: str) -> Role:
        if name not in self._routes.roles:
            raise UsageError(f'No role is named "{name}".{suggestion(name, self._routes.roles)}')
        return self._routes.roles[name]

    def _turn(self) -> Turn | None:
        """The turn of one of this environment's roles that the caller is in."""
        scope = current.get()
        return next((at.turn for at in scope.outwards() if at.turn.router is self._routes), None) if scope else None

    def publish_message(self, message: Message | str, peekable: bool = True) -> None:
        """Sends a message, which roles see in the next round. In a role's turn, it is that role's message.

        `peekable` has no effect. Scripts written for MetaGPT pass it.
        """
        turn = self._turn()
        if turn is None or turn.closed:
            self._host.post(as_message(message))
        else:
            self._routes.player(turn.role).publish(turn, as_message(message))

    async def run(self, k: int | None = 1) -> Result:
        """Plays up to `k` more rounds."""
        return await self._host.advance(self._terms(None), Order(further=round_count("k", k)))

    @property
    def is_idle(self) -> bool:
        """Whether another round would do nothing."""
        run = self._host.run
        if self._host.waiting() and self._host.pending():
            return False
        return run is None or not (run.bus.open or (run.bus.ending is None and run.bus.anyone_ready()))

    @property
    def history(self) -> list[Message]:
        """The latest run's messages. In a turn, those of the rounds before it."""
        run = self._host.run
        if run is not None and self._turn() is not None:
            return run.bus.messages(settled=True)
        return (run.bus.messages() if run else []) + self._host.waiting()
