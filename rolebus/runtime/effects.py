"""Side effects, the clock and random numbers, done once for a run however often their turn is entered."""

from __future__ import annotations

import inspect
import secrets
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from pathlib import PurePath
from typing import Any, TypeVar, overload

from rolebus.errors import UsageError
from rolebus.ledger.packing import digest
from rolebus.runtime import gate
from rolebus.runtime.context import Scope, current_scope, scope_var
from rolebus.runtime.people import ask_user, is_no, is_yes
from rolebus.runtime.threads import in_thread
from rolebus.snapshot import snapshot

T = TypeVar("T")

_key: ContextVar[str | None] = ContextVar("rolebus_idempotency_key", default=None)


def idempotency_key() -> str:
    """Inside a tool, an `effect` or a recorded action: a key that is unique, but the same if it runs again."""
    key = _key.get()
    if key is None:
        raise UsageError("idempotency_key() works only inside a tool, an effect, or a recorded action in a run.")
    return key


@overload
async def effect(
    function: Callable[..., Awaitable[T]], /, *args: Any, safe_to_repeat: bool = ..., **kwargs: Any
) -> T: ...


@overload
async def effect(function: Callable[..., T], /, *args: Any, safe_to_repeat: bool = ..., **kwargs: Any) -> T: ...


async def effect(function: Callable[..., Any], /, *args: Any, safe_to_repeat: bool = False, **kwargs: Any) -> Any:
    """Calls the function and records its result, which a resumed or replayed turn gets instead of a second call.

    Args:
        function: Sync or async. A sync one runs on a thread. It gets `args` and `kwargs`.
        safe_to_repeat: Whether it runs again if it was cut off, failed or has other arguments. Else a person decides.
    """
    if not callable(function):
        raise UsageError("effect takes a function and its arguments: effect(time.time), not effect(time.time()).")

    async def body(*args: Any, **kwargs: Any) -> Any:
        outcome = (
            function(*args, **kwargs)
            if inspect.iscoroutinefunction(function)
            else await in_thread(lambda: function(*args, **kwargs))
        )
        return await outcome if inspect.isawaitable(outcome) else outcome

    named = getattr(function, "func", function)
    owner = getattr(named, "__self__", None)
    # What is bound in counts like an argument, unless it is an object that the call itself may change.
    bound = [
        getattr(function, "args", ()),
        getattr(function, "keywords", {}),
        owner if isinstance(owner, str | PurePath) else None,
    ]
    return await run_once(
        getattr(named, "__name__", type(named).__name__), body, args, kwargs, safe_to_repeat, bound=bound
    )


async def _with_key(key: str, work: Awaitable[T]) -> T:
    token = _key.set(key)
    try:
        return await work
    finally:
        _key.reset(token)


async def with_idempotency_key(call: gate.Call, owner: Any, work: Awaitable[T]) -> T:
    """Does a call's work inside its step, with its idempotency key."""
    scope = call.scope
    assert scope is not None
    root = scope.run.root
    token = scope_var.set(Scope(scope.turn, call.step, owner, scope))
    try:
        return await _with_key(digest([root.run_id, root.state.started.time, call.key], 16), work)
    finally:
        scope_var.reset(token)


async def run_once(
    name: str,
    body: Callable[..., Awaitable[Any]],
    args: Any,
    kwargs: Any,
    safe_to_repeat: bool,
    action: Any = None,
    bound: Any = None,
) -> Any:
    from rolebus.ledger.codec import encode, named

    scope = current_scope()
    if scope is None:
        return await _with_key(secrets.token_hex(16), body(*args, **kwargs))

    async def perform(call: gate.Call) -> Any:
        value = await with_idempotency_key(call, action or name, body(*args, **kwargs))
        if scope.run.root.log.journal.durable:
            named(f"The result of {name}", encode, value)
        return snapshot(value)

    async def may_repeat(tries: int) -> bool:
        if safe_to_repeat:
            return True
        times = f" {tries} times" if tries > 1 else ""
        doubt = f"{name} was started{times} before, but not recorded like this. It may have taken effect."
        while not (is_yes(answer := await ask_user(f"{doubt} Run it again? (yes or no)")) or is_no(answer)):
            continue
        return is_yes(answer)

    # Arguments can be large or secret, so the record holds only their digest.
    arguments = digest(
        encode([bound, args, dict(sorted(kwargs.items()))], other=lambda value: type(value).__name__, names=False)
    )
    request = {"call": name, "arguments": arguments}
    return await gate.call("effect" if action is None else "action", name, request, perform, may_repeat=may_repeat)
