"""`Environment`: the roles, and the messages between them."""

import copy
import inspect
from collections import Counter
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, Generic, Protocol, Self

from typing_extensions import TypeVar

from rolebus.edits import Edit
from rolebus.environment.router import Router
from rolebus.errors import UsageError
from rolebus.ledger.memory import MemoryJournal
from rolebus.merging import apply_edit
from rolebus.roles.copying import copies
from rolebus.roles.role import Role
from rolebus.runtime.context import Turn, current_scope
from rolebus.runtime.options import RunOptions, round_count
from rolebus.runtime.result import Result
from rolebus.runtime.run import Run, new_run_id
from rolebus.schema import USER_REQUIREMENT, Message, address, as_message, seal
from rolebus.snapshot import snapshot
from rolebus.text import suggestion

S = TypeVar("S", default=Any)


class Driver(Protocol):
    """Whoever owns an environment's runs: usually its team."""

    llm: Any
    current_run: Run | None

    @property
    def has_idea(self) -> bool:
        """Whether an idea waits for the next run."""

    async def run_more(self, rounds: int | None) -> Result: ...


class Environment(Generic[S]):
    """The place where roles meet. Attributes that you give it, as in a subclass, are saved with a run.

    Args:
        desc: The setting, which every role's model is told.
        roles: The first roles to join.
        state: What the roles share: a pydantic model, a dataclass or a dict.
        channels: For each channel's name, the roles, names or classes that hear what is sent to it.
    """

    # All in `__dict__` is the user's.
    __slots__ = ("__dict__", "__weakref__", "message_router", "run_driver", "unsent_posts")

    def __init__(
        self,
        desc: str = "",
        roles: Iterable[Role] = (),
        *,
        state: S | None = None,
        channels: Mapping[str, object] | None = None,
    ) -> None:
        if not isinstance(channels, Mapping | None) or any(type(n) is not str or n[:1] in "<" for n in channels or ()):
            raise UsageError('channels gives the members of each by its name, as in {"night": ["Ann", "Bo"]}.')
        # A list or dict that a subclass declares is each environment's own, as on a role.
        for kind in reversed(type(self).__mro__):
            declared = (
                name for name in inspect.get_annotations(kind) if type(vars(kind).get(name)) in (list, dict, set)
            )
            vars(self).update({name: snapshot(getattr(self, name)) for name in declared})
        self.desc = desc
        self.message_router = Router(self, state, channels)
        self.message_router.is_intercepted = type(self).publish_message is not Environment.publish_message
        self.run_driver: Driver = _WithoutTeam(self)
        # Published while no run was under way.
        self.unsent_posts: list[Message] = []
        self.add_roles(roles)

    @property
    def state(self) -> S:
        """In a turn, its own copy: the state as the round began, with its own changes. Otherwise the state itself."""
        world, turn = self.message_router.world, self._callers_turn()
        if world.shared.value is None and "state" not in vars(self):
            raise AttributeError("This environment has no state. Give it one: Environment(state=...).")
        state: S = (
            vars(self)["state"] if world.shared.value is None else world.state_for(turn) if turn else world.shared.value
        )
        return state

    @state.setter
    def state(self, state: S) -> None:
        if (shared := self.message_router.world.shared.value) is None:
            vars(self)["state"] = state
        elif type(state) is not type(shared):
            raise UsageError(f"The state is a {type(shared).__name__}, so it cannot become a {type(state).__name__}.")
        else:
            apply_edit(Edit((), "set", state), self.state)

    def add_role(self, role: Role) -> None:
        """Hires one `role`. In a turn, it joins that run when the round ends."""
        self.add_roles([role])

    def add_roles(self, roles: Iterable[Role]) -> None:
        """Hires all of the `roles`, in order, or refuses and hires none. A role leaves any environment it was in."""
        hired, router = [roles] if isinstance(roles, Role) else list(roles), self.message_router
        turn = self._turn_that_may_change_the_roster()
        for role in hired:
            if not isinstance(role, Role):
                raise UsageError(f"Expected a Role instance, such as Writer(); got {role!r}.")
            if type(role).run is not Role.run:
                raise UsageError(f"A team would never call {role.name}'s own run. Override _react instead.")
            if role.rc.env is not None and (turn or role.rc.env.run_under_way()):
                raise UsageError(f"{role.name} is already in a team. Build a new role.")
        if turn is not None:
            router.check_new(hired, router.world.roster_of(turn.name))
            if any(role.rc.runner.remote for role in hired) and router.world.admit is None:
                raise UsageError("A remote role can join only a team that has a broker.")
            router.world.draft_of(turn).roster.update({role.name: role for role in hired})
            for inbox in (role.rc.runner.inbox for role in hired):
                while inbox:
                    self.publish_message(inbox.pop(0))
            return
        router.check_new(hired, router.hired)
        router.add(hired)
        for role in hired:
            rc = role.rc
            posts = [*rc.runner.inbox, *(rc.env.take_posts(role.name) if rc.env else ())]
            self.unsent_posts += [seal(post, "waiting", "", USER_REQUIREMENT) for post in posts]
            rc.env, rc.runner.has_joined, router.hired[role.name] = self, False, role
            rc.runner.inbox.clear()

    def remove_role(self, name: str) -> None:
        """Removes the role of this `name`. In a turn, it leaves that run when the round ends."""
        router, turn, role = self.message_router, self._turn_that_may_change_the_roster(), self._role(address(name))
        if turn is not None:
            router.world.draft_of(turn).roster[role.name] = None
        elif (run := self.run_driver.current_run) is not None and run.state.ending is None and run.pending():
            raise UsageError(f"The team's run has not ended. Have a role remove {role.name} in its turn.")
        else:
            router.hired.pop(role.name, None)
            router.set_roster(router.hired)
            role.rc.env, self.run_driver.current_run = None, None

    def _turn_that_may_change_the_roster(self) -> Turn | None:
        if (turn := self._callers_turn()) is None and self.run_under_way():
            raise UsageError("During a run, only a role's turn can change the roster. Send a message to one that does.")
        return turn

    @property
    def roles(self) -> Mapping[str, Role]:
        """The roles by name, in hire order. In a turn, those that the round began with, and its own changes."""
        router, turn = self.message_router, self._callers_turn()
        if turn is None or not (own := router.world.roster_of(turn.name)):
            return MappingProxyType(router.roles) if turn else dict(router.roles)
        return {name: role for name, role in {**router.roles, **own}.items() if role is not None}

    def _role(self, name: str) -> Role:
        router, turn = self.message_router, self._callers_turn()
        role: Role | None = (router.world.roster_of(turn.name) if turn else {}).get(name, router.roles.get(name))
        if role is None:
            raise UsageError(f'No role is named "{name}".{suggestion(name, self.roles)}')
        return role

    def get_role(self, name: str) -> Role:
        """The role of this `name`. An unknown name is an error."""
        role = self._role(name)
        if (turn := self._callers_turn()) is not None and turn.role is not role and role.rc.env is self:
            turn.others += ((name, role.rc.runner.attributes),)
        return role

    def publish_message(self, message: Message | str, peekable: bool = True) -> None:
        """Sends the `message`, which roles see in the next round. In a role's turn, it is that role's message.

        `peekable` has no effect. Scripts written for MetaGPT pass it.
        """
        turn, draft = self._callers_turn(), as_message(message)
        if turn is not None and not turn.closed:
            turn.role.rc.publish(turn, draft)
            return
        self.message_router.check(post := seal(draft, "waiting", "", USER_REQUIREMENT), "")
        if (run := self.run_under_way()) and run.state.stopped is None:
            run.post(post)
            run.log.commit()
        else:
            self.unsent_posts.append(post)

    async def run(self, k: int | None = 1) -> Result:
        """Runs up to `k` more rounds."""
        return await self.run_driver.run_more(round_count("k", k))

    @property
    def is_idle(self) -> bool:
        """Whether another round would do nothing."""
        run = self.run_driver.current_run
        if self.run_driver.has_idea or (self.unsent_posts and self.roles_with_news()):
            return False
        return run is None or not (run.state.round_open or (run.state.ending is None and run.bus.find_ready()))

    @property
    def history(self) -> list[Message]:
        """The latest run's messages. In a turn, those of the rounds before it, less the channels of others."""
        run, router = self.run_driver.current_run, self.message_router
        if (turn := self._callers_turn()) is not None:
            said = turn.run.state.transcript
            return [message for message in said if router.may_read(turn.name, message)] if router.channels else [*said]
        return (run.state.messages() if run else []) + self.unsent_posts

    def run_under_way(self) -> Run | None:
        run = self.run_driver.current_run
        return run if run is not None and run.running else None

    def roles_with_news(self) -> set[str]:
        run, router = self.run_driver.current_run, self.message_router
        names = set(run.pending() if run and run.state.ending is None else ())
        sent = Counter(run.posts_sent() if run else ())
        for message in self.unsent_posts:
            sent.update((post := router.resolve(message, "", lambda: sent)).send_to)
            names.update(name for name, wakes in router.recipients(post, "") if wakes)
        return names

    def take_posts(self, name: str | None = None) -> list[Message]:
        """Removes and returns the unsent posts; or those that are for this role alone."""
        taken = [post for post in self.unsent_posts if name is None or post.send_to == {name}]
        self.unsent_posts = [post for post in self.unsent_posts if name is not None and post.send_to != {name}]
        return taken

    def twin_environment(self, roles: list[Role] | None) -> Self:
        """One of the same class, with its own copy of the attributes, and these roles or else copies of these."""
        twin, posts, router = copy.copy(self), list(self.unsent_posts), self.message_router
        attributes, *staff = copies([vars(self), *([] if roles else router.hired.values())], objects=True)
        state = snapshot(router.world.shared.value)
        Environment.__init__(twin, self.desc, roles or staff, state=state, channels=router.channels)
        vars(twin).update(attributes)
        twin.unsent_posts = posts
        return twin

    def _callers_turn(self) -> Turn | None:
        """The turn of one of this environment's runs that the caller is in."""
        scope = current_scope()
        scopes = scope.outwards() if scope else ()
        return next((at.turn for at in scopes if at.run.addresses is self.message_router), None)


class _WithoutTeam:
    """Drives an environment that has no team: one run, in memory, under the default limits."""

    llm, has_idea = None, False

    def __init__(self, env: Environment) -> None:
        self._env = env
        self.current_run: Run | None = None

    async def run_more(self, rounds: int | None) -> Result:
        env, router = self._env, self._env.message_router
        if env.run_under_way():
            raise UsageError("This environment is already running.")
        router.check_waits()
        if self.current_run is None or self.current_run.context.parent is not current_scope():
            self.current_run = Run(new_run_id(), router, MemoryJournal())
            self.current_run.doubtful_watches = router.check_watches(listening=True)
        options = RunOptions(posts=env.take_posts(), max_rounds=None, more_rounds=rounds, setting=env.desc)
        return await self.current_run.advance(options)
