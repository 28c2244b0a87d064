"""Copies of values that later changes to the original cannot reach."""

from __future__ import annotations

import copy
import dataclasses
import types
from typing import Any

from pydantic import BaseModel

ATOMS = frozenset({str, int, float, bool, bytes, frozenset, type(None)})
_METHODS = types.MethodType, types.BuiltinMethodType


def snapshot(value: Any) -> Any:
    """A deep copy of data. What compares by identity (a lock, a client, a role) is not data, and is shared."""
    kind: Any = type(value)
    if kind in ATOMS or kind.__eq__ is object.__eq__ or kind in _METHODS:
        return value
    if kind is list:
        return [item if type(item) in ATOMS else snapshot(item) for item in value]
    if kind is tuple:
        return tuple([item if type(item) in ATOMS else snapshot(item) for item in value])
    if kind is dict:
        return {key: snapshot(item) for key, item in value.items()}
    if isinstance(value, BaseModel):
        model = copy.copy(value)
        model.__dict__.update(snapshot(value.__dict__))
        for held in filter(None, (model.__pydantic_extra__, model.__pydantic_private__)):
            held.update(snapshot(held))
        return model
    if dataclasses.is_dataclass(kind):
        record = copy.copy(value)
        for field in dataclasses.fields(kind):
            object.__setattr__(record, field.name, snapshot(getattr(value, field.name)))
        return record
    try:
        return copy.deepcopy(value)
    except TypeError:
        return value
