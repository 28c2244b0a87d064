"""Types for the fields that take several forms and keep one, as `actions` takes classes and keeps instances."""

from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar

from pydantic import GetPydanticSchema

Kept = TypeVar("Kept")
Given = TypeVar("Given")

if TYPE_CHECKING:

    class Converted(Generic[Kept, Given]):
        """Type checkers take what `__set__` takes as the argument, and what `__get__` gives as the attribute."""

        def __get__(self, owner: object, kind: object = None) -> Kept: ...

        def __set__(self, owner: object, value: Given) -> None: ...

else:

    class Converted:
        def __class_getitem__(cls, kinds):
            # The owner converts it, and has better words for a mistake than pydantic has for a union.
            return Annotated[kinds[1], GetPydanticSchema(lambda _, handler: handler(Any))]


def given(default: object) -> Any:
    """The default of a `Converted` field."""
    return default
