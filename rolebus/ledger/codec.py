"""Python data as JSON and back, with its types. Decoding calls none of the user's code, not even validators."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import enum
import json
import sys
import uuid
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from pydantic import AnyUrl, BaseModel

from rolebus.errors import UsageError
from rolebus.ledger.classes import find_class, is_ours, name_of
from rolebus.ledger.packing import dumps

MAX_DEPTH = 100

_PLAIN = (str, int, float, bool, type(None))
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "Counter": Counter, "OrderedDict": OrderedDict}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (list, set, dict, int, float, str)}
# For each kind that is saved as text: its class, the way there, and the way back.
_TEXTS: dict[str, tuple[type, Callable[[Any], str], Callable[[str], Any]]] = {
    "bytes": (bytes, lambda data: base64.b64encode(data).decode(), base64.b64decode),
    "datetime": (datetime.datetime, datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.isoformat, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.isoformat, datetime.time.fromisoformat),
    "timedelta": (
        datetime.timedelta,
        lambda span: str(span // datetime.timedelta.resolution),
        lambda text: datetime.timedelta(microseconds=int(text)),
    ),
    "Decimal": (Decimal, str, Decimal),
    "Fraction": (Fraction, str, Fraction),
    "complex": (complex, str, complex),
    "UUID": (uuid.UUID, str, uuid.UUID),
    "Path": (Path, str, Path),
    "PurePath": (PurePath, str, PurePosixPath),
}
_BY_CLASS: dict[str, Callable[[type], bool]] = {
    "enum": lambda kind: issubclass(kind, enum.Enum),
    "url": lambda kind: issubclass(kind, AnyUrl),
    "model": lambda kind: issubclass(kind, BaseModel) and kind.__eq__ is not object.__eq__,
    "dataclass": dataclasses.is_dataclass,
    "namedtuple": lambda kind: issubclass(kind, tuple) and hasattr(kind, "_fields"),
}


class Unsavable(UsageError):
    """A value that is not data."""


class Foreign(dict[str, Any]):
    """Plain JSON in the place of an object from another process whose class is not here. It is saved as it came."""

    source: str

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.source)

    def __deepcopy__(self, memo: object) -> Foreign:
        return _foreign(json.loads(self.source))


def _foreign(data: dict[str, Any]) -> Foreign:
    plain = Decoder(typed=False)(data)
    value = Foreign(plain if isinstance(plain, dict) else {"value": plain})
    value.source = dumps(data)
    return value


def named(what: str, write: Callable[[Any], Any], value: Any) -> Any:
    """`write(value)`, with an error that says what could not be saved."""
    try:
        return write(value)
    except Unsavable as error:
        raise Unsavable(f"{what} cannot be saved in the ledger: {error}.") from None


def encode(value: Any, other: Callable[[Any], Any] | None = None, names: bool = True, depth: int = 0) -> Any:
    """JSON stays as it is; anything else becomes {"$": kind, "value": ...}. `other` stands in for what is not data.

    Without `names`, classes lose their module, which can differ between processes: that form is for comparing.
    Calls' keys in ledgers are made of it, so it must not change: it has no time zones, and numpy is left to `other`.
    """
    kind: Any = type(value)
    if kind in _PLAIN:
        return value
    if depth > MAX_DEPTH:
        raise Unsavable(f"it is nested more than {MAX_DEPTH} deep, or contains itself")

    def inner(part: Any) -> Any:
        return encode(part, other, names, depth + 1)

    if kind is Foreign:
        return {"$": "foreign", "value": json.loads(value.source)}
    if kind is list:
        return [inner(item) for item in value]
    if kind is dict and all(type(key) is str and key not in ("$", "$float") for key in value):
        return {key: inner(item) for key, item in value.items()}
    if kind in _MAPPINGS.values():
        return {"$": kind.__name__, "value": [[inner(key), inner(item)] for key, item in value.items()]}
    if kind is defaultdict and value.default_factory in _FACTORIES.values():
        return {"$": "defaultdict", "factory": value.default_factory.__name__, "value": inner(dict(value))}
    if kind is deque:
        return {"$": "deque", "maxlen": value.maxlen, "value": inner(list(value))}
    if kind in _COLLECTIONS.values():
        items = [inner(item) for item in value]
        return {"$": kind.__name__, "value": items if kind is tuple else sorted(items, key=dumps)}
    for tag, suits in _BY_CLASS.items():
        if suits(kind):
            return {
                "$": tag,
                "class": name_of(kind) if names else kind.__name__,
                **{key: inner(part) for key, part in _parts(tag, value).items()},
            }
    if names and kind.__module__ == "numpy" and _is_plain_array(value):
        shape = {"shape": list(value.shape)} if kind.__name__ == "ndarray" else {}
        return {"$": "numpy", "dtype": value.dtype.str, "value": inner(value.tolist()), **shape}
    for tag, (base, write, _) in _TEXTS.items():
        if isinstance(value, base):
            return {"$": tag, "value": write(value), **(_zone_of(value) if names else {})}
    # A subclass, such as a markup library's text, comes back as the plain type.
    plain: Any
    for plain in (str, int, float, list, dict):
        if isinstance(value, plain):
            return inner(plain(value))
    if other is None:
        raise Unsavable(f"it holds a {kind.__name__}, which is not data")
    return other(value)


def _zone_of(value: Any) -> dict[str, Any]:
    """The text of a time has only that day's offset, by which a week later may be an hour off."""
    zone = getattr(getattr(value, "tzinfo", None), "key", None)
    return {"zone": zone, "fold": value.fold} if isinstance(zone, str) else {}


def _in_zone(moment: Any, data: dict[str, Any]) -> Any:
    from zoneinfo import ZoneInfo

    try:
        return moment.replace(tzinfo=ZoneInfo(data["zone"]), fold=data["fold"])
    except (LookupError, OSError):
        raise UsageError(
            f'The run holds a time in the zone "{data["zone"]}", which this machine lacks. Install or upgrade tzdata.'
        ) from None


def _is_plain_array(value: Any) -> bool:
    """A numpy scalar or array whose list holds all of it, unlike one of objects, records or long doubles."""
    numpy = sys.modules["numpy"]
    is_array = type(value) is numpy.ndarray or isinstance(value, numpy.generic)
    return is_array and value.dtype.kind in "biufcSUMm" and value.dtype.char not in "gG"


def _array(value: Any, data: dict[str, Any]) -> Any:
    try:
        import numpy
    except ImportError:
        raise UsageError("The run holds a numpy value, but numpy is not installed.") from None
    array = numpy.array(value, data["dtype"])
    return array.reshape(data["shape"]) if "shape" in data else array[()]


def _parts(tag: str, value: Any) -> dict[str, Any]:
    if tag == "model":
        fields = {name: value.__dict__[name] for name in type(value).model_fields if name in value.__dict__}
        private = {"private": value.__pydantic_private__} if value.__pydantic_private__ else {}
        return {"value": fields | (value.__pydantic_extra__ or {}), **private}
    if tag == "dataclass":
        return {"value": {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}}
    return {"value": value.value if tag == "enum" else str(value) if tag == "url" else list(value)}


class Decoder:
    """Unless `typed`, it gives plain JSON: a model as a dict, a set as a list, a date as text.

    If `lenient`, an object whose class is missing or has other fields becomes `Foreign`.
    """

    def __init__(self, typed: bool, lenient: bool = False) -> None:
        self.typed = typed
        self._lenient = lenient
        self._for_foreign = self if lenient or not typed else Decoder(typed, lenient=True)
        self._classes: dict[tuple[str, str], Any] = {}

    def __call__(self, data: Any) -> Any:
        if type(data) is list:
            return [self(item) for item in data]
        if type(data) is not dict:
            return data
        if "$" not in data:
            return {key: self(item) for key, item in data.items()}
        tag = data["$"]
        if tag == "foreign":
            return self._for_foreign(data["value"])
        value = self(data["value"])
        if not self.typed:
            return (
                {key if isinstance(key, str) else dumps(key): item for key, item in value}
                if tag in _MAPPINGS
                else value
            )
        if tag in _BY_CLASS or tag == "numpy":
            try:
                return _array(value, data) if tag == "numpy" else self._instance(tag, data, value)
            except UsageError:
                if not self._lenient:
                    raise
                # Looking for a class takes long, so its absence is remembered.
                self._classes.setdefault((tag, data.get("class", "")), None)
                return _foreign(data)
        if tag == "defaultdict":
            return defaultdict(_FACTORIES[data["factory"]], value)
        if tag == "deque":
            return deque(value, data["maxlen"])
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](dict(value))
        if "zone" in data:
            return _in_zone(_TEXTS[tag][2](value), data)
        return _COLLECTIONS[tag](value) if tag in _COLLECTIONS else _TEXTS[tag][2](value)

    def _instance(self, tag: str, data: dict[str, Any], value: Any) -> Any:
        key = tag, data["class"]
        if key not in self._classes:
            self._classes[key] = find_class(data["class"], _BY_CLASS[tag])
        kind = self._classes[key]
        if self._lenient and not _is_twin(kind, tag, data["class"], value):
            raise UsageError("That is another class of the same name.")
        if tag in ("enum", "url"):
            try:
                return kind(value)
            except ValueError:
                raise UsageError(
                    f"The run holds a {kind.__name__} of {value!r}, which that class no longer has."
                ) from None
        if tag == "namedtuple":
            return tuple.__new__(kind, value)
        if tag == "dataclass":
            record = object.__new__(kind)
            for field in dataclasses.fields(kind):
                object.__setattr__(
                    record, field.name, value[field.name] if field.name in value else _default(kind, field)
                )
            return record
        return _model(kind, value, self(data.get("private")))


def _is_twin(kind: Any, tag: str, name: str, value: Any) -> bool:
    if kind is None or is_ours(kind.__module__) != is_ours(name.partition(":")[0]):
        return False
    if tag == "model":
        fields = kind.model_fields.keys()
        return bool(fields == value.keys() or (fields < value.keys() and kind.model_config.get("extra") == "allow"))
    if tag == "dataclass":
        return bool({field.name for field in dataclasses.fields(kind)} == value.keys())
    return tag != "namedtuple" or len(kind._fields) == len(value)


def _gained(kind: type, name: str) -> UsageError:
    return UsageError(f'The run holds a {kind.__name__} from before that class had "{name}". Give the field a default.')


def _default(kind: type, field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise _gained(kind, field.name)
    return field.default


def _model(kind: Any, saved: dict[str, Any], private: dict[str, Any] | None) -> Any:
    values: dict[str, Any] = {}
    for name, field in kind.model_fields.items():
        if name not in saved and field.is_required():
            raise _gained(kind, name)
        values[name] = (
            saved.pop(name) if name in saved else field.get_default(call_default_factory=True, validated_data=values)
        )
    model = object.__new__(kind)
    object.__setattr__(model, "__dict__", values)
    object.__setattr__(model, "__pydantic_fields_set__", set(values))
    object.__setattr__(model, "__pydantic_extra__", saved if kind.model_config.get("extra") == "allow" else None)
    object.__setattr__(model, "__pydantic_private__", private or ({} if kind.__private_attributes__ else None))
    return model
