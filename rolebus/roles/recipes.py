"""How to build a role again that joined during a run: its class, the arguments that it got, and what changed since."""

import importlib
import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel

from rolebus.actions.action import Component
from rolebus.errors import UsageError, describe
from rolebus.events import Changes, Joiner
from rolebus.ledger.classes import find_class, name_of
from rolebus.ledger.codec import Decoder, Unsavable, encode
from rolebus.ledger.packing import dumps
from rolebus.roles.objects import holds_a_key
from rolebus.runtime.context import Turn

_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_TOOLS = "rolebus.tools.builtin"


def _home(value: Any) -> str:
    return str(getattr(value, "__module__", None) or type(value).__module__)


def _can_be_named(value: Any) -> bool:
    """Neither data nor a function such as `os.system`, so that a recipe from another process cannot reach those."""
    return _home(value).partition(".")[0] not in sys.stdlib_module_names - {"__main__"}


class Recipes:
    """A recipe is JSON. What is not data, such as a tool or a model, it names by where the program keeps it."""

    def __init__(self, roles: Mapping[str, Any]) -> None:
        self._roles, self._decode = roles, Decoder(typed=True)
        # Without a ledger on disk, any object will do.
        self._held: dict[int, Any] = {}

    def joiner(self, role: Any, turn: Turn) -> Joiner:
        """Raises UsageError if the role could not be built again."""
        runner = role.rc.runner
        if runner.remote:
            return Joiner(role.name, "", Changes({}), None)
        try:
            recipe = self._write(role, turn, is_top=True)
            twin = self._read(recipe, turn.role)
            if type(twin.llm) is not type(role.llm):
                recipe["llm"] = self._write(role.llm, turn)
        except Unsavable as error:
            raise UsageError(
                f"{role.name} cannot join, since a resumed run could not build it again: {error}."
            ) from None
        if (actions := runner.description()["actions"]) != twin.rc.runner.description()["actions"]:
            raise UsageError(f"{role.name} cannot join: give it its actions ({', '.join(actions)}) when it is built.")
        changes = Changes(runner.attributes.differences_from(twin.rc.runner.attributes), [*runner.memory()], True)
        runner.described = None
        return Joiner(role.name, dumps(recipe), changes, runner.description())

    def build(self, joiner: Joiner, added_by: Any) -> Any:
        role = self._read(json.loads(joiner.recipe), added_by)
        role.name = joiner.name
        role.rc.runner.apply(joiner.changes, [])
        return role

    @staticmethod
    def placeholder(name: str) -> Any:
        """For a remote role. That class is in a layer above, so it is found by name."""
        return importlib.import_module("rolebus.remote.role").RemoteRole(name)

    def _places(self, added_by: Any, module: str) -> Iterator[tuple[list[Any], Any]]:
        for name, value in vars(added_by).items():
            yield ["field", name], value
            yield from ((["field", name, n], item) for n, item in enumerate(value if type(value) is list else ()))
        # A script is `__main__` in one process, and a named module in another.
        for each in (module, type(added_by).__module__, "__main__", _TOOLS):
            yield from (
                (["name", name], value) for name, value in [*getattr(sys.modules.get(each), "__dict__", {}).items()]
            )

    def _write(self, value: Any, turn: Turn, is_top: bool = False) -> Any:
        kind = type(value)
        if kind in _COLLECTIONS.values():
            return {"items": [self._write(item, turn) for item in value], "of": kind.__name__}
        if kind is dict:
            return {"pairs": [[self._write(part, turn) for part in pair] for pair in value.items()]}
        if isinstance(value, Component):
            if not is_top and self._roles.get(name := getattr(value, "name", "")) is value:
                return {"role": name}
            args, kwargs = value.built_with
            if turn.run.log.journal.durable and holds_a_key([list(args), kwargs], (), by_name=True):
                raise Unsavable("one of its arguments is a key. Have its own code read that from the environment")
            return {"build": name_of(kind), "args": self._write(args, turn), "kwargs": self._write(kwargs, turn)}
        if turn.run.log.journal.durable:
            return self._stored(value, turn.role)
        if not _can_be_named(value) and not callable(value):
            try:
                return {"data": encode(value)}
            except Unsavable:
                pass
        self._held[id(value)] = value
        return {"held": id(value)}

    def _stored(self, value: Any, added_by: Any) -> Any:
        if isinstance(value, type) and issubclass(value, BaseModel):
            return {"class": name_of(value)}
        # A model holds its key, so it is never stored as data.
        if not _home(value).startswith("rolebus.llm"):
            try:
                return {"data": encode(value)}
            except Unsavable:
                pass
        for place, found in self._places(added_by, _home(value)) if _can_be_named(value) else ():
            if found is value:
                return {"place": place, "module": _home(value)}
        raise Unsavable(
            f"it was given a {type(value).__name__}, which is not data. "
            f"Keep that at the top of a module, or in a field of {added_by.name}"
        )

    def _read(self, recipe: Any, added_by: Any) -> Any:
        def read(part: Any) -> Any:
            return self._read(part, added_by)

        match recipe:
            case {"items": items, "of": kind}:
                return _COLLECTIONS[kind](map(read, items))
            case {"pairs": pairs}:
                return {read(key): read(item) for key, item in pairs}
            case {"role": name}:
                return self._roles.get(name, name)
            case {"data": data}:
                return self._decode(data)
            case {"held": key}:
                return self._held[key]
            case {"class": name}:
                return find_class(name, lambda kind: issubclass(kind, BaseModel))
            case {"place": place, "module": module}:
                for where, found in self._places(added_by, module):
                    if where == place and _can_be_named(found):
                        return found
                raise UsageError(
                    f'A role that joined the run was built with "{place[1]}", which the program now lacks.'
                )
        kind = find_class(recipe["build"], lambda kind: issubclass(kind, Component))
        args, kwargs = read(recipe["args"]), read(recipe["kwargs"])
        try:
            built = kind(*args, **kwargs)
        except Exception as error:
            raise Unsavable(f"building a {kind.__name__} with its arguments raises {describe(error)}") from error
        if "llm" in recipe:
            built.llm = read(recipe["llm"])
        return built
