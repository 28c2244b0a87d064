"""What a release promises, as lines of text.

To accept an addition: python tests/public_surface.py > tests/public.txt
"""

import dataclasses
import enum
import functools
import importlib
import inspect
import pkgutil
import re
import typing
from pathlib import Path

import typer
from pydantic import BaseModel

import rolebus
from rolebus import Role
from rolebus.cli import app
from rolebus.playbooks import program
from rolebus.roles.context import RoleContext
from rolebus.roles.memory import Memory
from rolebus.runtime.stream import EventStream
from rolebus.serve import create_app

# Promised in spite of the underscore, since scripts call or override them.
HOOKS = {"_aask", "_act", "_init_actions", "_observe", "_plan", "_react", "_set_react_mode", "_set_state"}
HOOKS |= {"_setting", "_think", "_watch"}
OPERATORS = {"__aenter__", "__aiter__", "__call__", "__enter__", "__iter__", "__len__", "__rrshift__", "__rshift__"}
# The dataclasses that users build. Of the others, only reading is promised, and not of the fields for the ledger's use.
BUILT = {"Image", "Limits", "Price", "Repetition", "Review", "Summary", "Window"}
INTERNAL = {"changes", "ending", "key", "world", "post_id", "roles", "session_roles", "shares_idea"}
INTERNAL |= {"tool_entries", "code_blocks", "place", "description_parts", "step_places", "is_function"}
INTERNAL |= {"function", "check_arguments", "takes_deps", "nested", "recorded"}
# Words of the manual that happen to name a member which it does not show.
ONLY_PROSE = {"complete", "commit", "put", "publish", "published", "results", "runner", "turn", "store", "room"}
ONLY_PROSE |= {"Review.objection", "Memory.messages", "RoleContext.role", "EventStream.cancel", "Repetition.count"}
# In no `__all__`, but handed to the user.
REACHED = {"Role.rc": RoleContext, "Role.rc.memory": Memory, "Team.stream()": EventStream}
REACHED |= {"Program.agents[]": program.Agent, "Program.agents[].playbooks[]": program.Playbook}


def modules():
    names = [found.name for found in pkgutil.walk_packages(rolebus.__path__, "rolebus.")]
    programs = ("__main__", "embedded.child", "supervisor")
    return [rolebus, *(importlib.import_module(name) for name in names if not name.endswith(programs))]


def is_ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "rolebus"


@functools.cache
def shown_in_manual():
    """The words in the manual. A method or an attribute that it never shows is not promised."""
    root = Path(__file__).parent.parent
    pages = [root / "README.md", *(page for page in root.glob("docs/*.md") if page.name != "internals.md")]
    return (HOOKS | set(re.findall(r"\w+", " ".join(page.read_text() for page in pages)))) - ONLY_PROSE


def is_public(name):
    return name in HOOKS | OPERATORS or not name.startswith("_")


def shown(default):
    if isinstance(default, frozenset | enum.Enum):
        return repr(getattr(default, "value", None) or sorted(default))
    if isinstance(default, str) and len(default) > 30:
        return "..."
    plain = isinstance(default, str | int | float | bool | tuple | list | None)
    return repr(default) if plain and "<" not in repr(default) else "..."


def signature(function):
    function = typing.get_overloads(function)[0] if function is rolebus.tool else function
    parts, keywords_only = [], False
    for name, parameter in inspect.signature(function).parameters.items():
        if name == "self" or name.startswith("_"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not keywords_only:
            parts.append("*")
        keywords_only |= parameter.kind in (parameter.KEYWORD_ONLY, parameter.VAR_POSITIONAL)
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            name = "{" + ", ".join(typing.get_type_hints(function.__globals__[options[1]], localns={})) + "}"
        parts.append(stars + name + ("" if parameter.default is parameter.empty else f"={shown(parameter.default)}"))
    return f"({', '.join(parts)}){' async' * inspect.iscoroutinefunction(function)}"


def members(name, kind):
    bases = [base for base in kind.__mro__[1:] if is_ours(base)]
    inherited = [base for base in bases if base in exported().values()]
    yield f"class {name}({', '.join(base.__name__ for base in inherited[:1])})"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in kind)
        return
    # A public base has its own lines; a private one's members count as the class's own.
    own = {}
    for holder in reversed([kind, *(base for base in bases if not any(issubclass(i, base) for i in inherited))]):
        own |= vars(holder)
    if issubclass(kind, BaseModel):
        known = {field for base in inherited for field in base.model_fields}
        for field, info in kind.model_fields.items():
            if field not in known:
                default = "..." if info.default_factory else shown(info.default)
                yield f"{name}.{field}" + ("" if info.is_required() else f" = {default}")
    fields = {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    if fields and kind.__name__ not in BUILT:
        yield f"{name} has {', '.join(sorted(filter(is_public, fields - INTERNAL)))}"
    elif inspect.isfunction(own.get("__init__")) and name not in REACHED:
        yield f"{name}{signature(own['__init__'])}"
    own |= {flag: None for flag in vars(kind).get("__annotations__", ()) if flag in getattr(kind, "__class_vars__", ())}
    if "__init__" in own and not fields:
        assigned = re.findall(r"\bself\.(\w+)(?=[:,]| =)", inspect.getsource(own["__init__"]))
        own = dict.fromkeys(assigned) | own
    fields |= set(getattr(kind, "model_fields", ()))
    for member, value in sorted(own.items()):
        if f"{kind.__name__}.{member}" in ONLY_PROSE:
            continue
        if is_public(member) and member not in fields and (member in OPERATORS or member in shown_in_manual()):
            function = getattr(value, "__func__", value)
            yield f"{name}.{member}{signature(function) if inspect.isfunction(function) else ''}"


@functools.cache
def exported():
    return {f"{m.__name__}.{name}": getattr(m, name) for m in modules() for name in getattr(m, "__all__", ())}


def names():
    first = {}
    for name, thing in (exported() | REACHED).items():
        if (same := first.setdefault(id(thing), name)) != name:
            yield f"{name} is {same}"
        elif isinstance(thing, type):
            yield from members(name, thing)
        else:
            yield name + (signature(thing) if inspect.isfunction(thing) else "")


def commands():
    root = typer.main.get_command(app)
    for name, command in {"": root, **root.commands}.items():
        for parameter in command.params:
            flag = parameter.opts[0] if parameter.param_type_name == "option" else parameter.name.upper()
            notes = [
                "required" * parameter.required,
                "switch" * getattr(parameter, "is_flag", False),
                "repeatable" * parameter.multiple,
                f"default {parameter.default}" * bool(parameter.default),
            ]
            yield " ".join(filter(None, ["$ rolebus", name, flag, *notes]))


def routes():
    described = create_app({"team": Role()}, "unused.db").openapi()
    for path, methods in described["paths"].items():
        for method, route in methods.items():
            query = sorted(each["name"] for each in route.get("parameters", ()) if each["in"] != "path")
            yield " ".join([method.upper(), path, *query])
    for name, schema in described["components"]["schemas"].items():
        if "properties" in schema:
            yield f"JSON {name}: {', '.join(schema['properties'])}"


def others():
    plugin = importlib.import_module("rolebus.pytest_plugin")
    yield from (f"pytest fixture {name}" for name, value in vars(plugin).items() if "Fixture" in type(value).__name__)


def variables():
    source = "".join(path.read_text() for path in Path(rolebus.__file__).parent.rglob("*.py"))
    return [f"${name}" for name in sorted(set(re.findall(r"\"(ROLEBUS_[A-Z_]+)\"", source)))]


def surface():
    return [*names(), *commands(), *routes(), *others(), *variables()]


if __name__ == "__main__":
    print("\n".join(surface()))
