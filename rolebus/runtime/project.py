"""rolebus.toml: a project's models and limits, for where neither code nor a flag gives them."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rolebus.errors import UsageError
from rolebus.runtime.context import current_scope
from rolebus.runtime.options import Limits
from rolebus.text import KEY_IN_QUERY, decode, name_key, suggestion

_NAME = "rolebus.toml"
_MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class Project:
    """Each model is a name, or a table of `LLM`'s arguments."""

    path: str = ""
    model: Any = None
    roles: dict[str, Any] = field(default_factory=dict)
    limits: dict[str, Any] = field(default_factory=dict)

    def model_for(self, roles: Iterable[str]) -> Any:
        by_key = {name_key(name): model for name, model in self.roles.items()}
        own = next((by_key[key] for key in map(name_key, roles) if key in by_key), None)
        if isinstance(own, dict) and "model" not in own:
            return _table(self.model) | own
        return self.model if own is None else own

    def under(self, given: Limits) -> Limits:
        """The file's limits hold for a new run, and leave a resumed one its own."""
        return given.updated(**self.limits).as_defaults().updated(**given.as_given()) if self.limits else given

    def misspelt(self, names: Collection[str]) -> list[str]:
        """The file may serve several teams, so only a name that is nearly a role's is taken for a mistake."""
        keys = {*map(name_key, names)} if self.roles else ()
        near = {name: suggestion(name, names, cutoff=0.8) for name in self.roles if name_key(name) not in keys}
        return [f'{_NAME} has a model for "{name}", who is not here.{hint}' for name, hint in near.items() if hint]


def _table(model: Any) -> dict[str, Any]:
    return dict(model) if isinstance(model, dict) else {"model": model}


def _find() -> Path | None:
    """In the working folder, or above it within the same repository."""
    try:
        folders = [here := Path.cwd(), *here.parents]
        top = next((place for place, folder in enumerate(folders) if (folder / ".git").exists()), 0)
        return next((path for folder in folders[: top + 1] if (path := folder / _NAME).is_file()), None)
    except OSError:
        return None


def _only(table: Any, known: Collection[str], what: str, advice: str = "") -> None:
    if unknown := table.keys() - known:
        raise UsageError(f'There is no {what} "{min(unknown)}".{suggestion(min(unknown), known, 0.7) or advice}')


def _check_model(model: Any) -> None:
    if not isinstance(model, str | dict):
        raise UsageError(f"A model is a name in quotes, or a table of settings; got {model!r}.")
    table = _table(model)
    if table.keys() & {"api_key", "headers"} or "@" in (url := str(table.get("base_url"))) or KEY_IN_QUERY.search(url):
        raise UsageError("It holds no keys, passwords or headers. Put the key into its provider's variable.")
    if "fallback" in table:
        _check_model(table["fallback"])


def _parsed(path: Path) -> Project:
    import tomllib

    if path.stat().st_size > _MAX_BYTES:
        raise UsageError(f"It is larger than {_MAX_BYTES // 10**6} MB.")
    data = tomllib.loads(decode(path.read_bytes()))
    _only(data, ("model", "roles", "limits"), "top-level key", ' A setting goes into model = { model = "...", ... }.')
    project = Project(str(path), **data)
    if not (isinstance(project.roles, dict) and isinstance(project.limits, dict)):
        raise UsageError("roles and limits are tables, under [roles] and [limits].")
    _only(project.limits, Limits.__dataclass_fields__, "limit")
    Limits(**project.limits)
    for name in (*project.roles, *([""] if "model" in data else ())):
        _check_model(model := project.model_for([name]))
        if not isinstance(_table(model).get("model"), str):
            raise UsageError(f'The settings for {name or "the team"} name no model. Add model = "...".')
    return project


def read_project() -> Project:
    if (path := _find()) is None:
        return Project()
    try:
        return _parsed(path)
    except (UsageError, OSError, ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}") from None


def current_project() -> Project:
    """A run reads the file once, so that a role cannot change its own model by writing to it."""
    if (scope := current_scope()) is None:
        return read_project()
    kept = scope.run.root.resources
    project: Project = kept.get(Project) or kept.setdefault(Project, read_project())
    return project
