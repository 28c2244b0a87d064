"""config2.yaml, and an `LLM` that follows it, shows its replies and, unlike the core's, can be changed."""

import functools
import json
import os
import sys
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import yaml
from pydantic import BaseModel, Field

import rolebus
from rolebus.logs import logger
from rolebus.metagpt._values import DEFAULT_WORKSPACE_ROOT, METAGPT_ROOT

role_at_work: ContextVar[Any] = ContextVar("role_at_work", default=None)
_shown: dict[str, Any] = {"echo": True}
set_llm_stream_logfunc = functools.partial(_shown.__setitem__, "echo")
_RENAMED = {"max_token": "max_tokens", "timeout": "timeout_seconds", "context_length": "context_window"}


def define_log_level(print_level: str = "INFO", logfile_level: str = "", name: str | None = None) -> Any:
    logger.configure(handlers=[{"sink": sys.stderr, "level": print_level}])
    return logger


class LLMConfig(BaseModel, extra="allow", hide_input_in_errors=True):
    api_type: str = "openai"
    model: str | None = None
    base_url: str | None = None
    api_key: str | None = Field(default=None, repr=False)
    temperature: float | None = 0

    def arguments(self) -> dict[str, Any]:
        given = self.model_dump(exclude_none=True, exclude={"api_type", "api_version", "calc_usage", "pricing_plan"})
        kind, url = self.api_type.replace("claude", "anthropic"), (self.base_url or "").rstrip("/")
        if url and (path := {"ollama": "/v1", "azure": "/openai/v1"}.get(kind)):
            given["base_url"] = url.removesuffix("/api").removesuffix(path) + path
        if kind in ("anthropic", "azure", "gemini", "ollama") or not (url or kind == "openai"):
            given["provider"] = kind
        elif self.api_key and not url:
            given["base_url"] = "https://api.openai.com/v1"
        body = {name: given.pop(name) for name in list(given) if name.endswith(("top_p", "top_k", "stop", "penalty"))}
        return {_RENAMED.get(name, name): value for name, value in given.items()} | {"extra_body": body}


class Config(BaseModel, extra="allow", hide_input_in_errors=True):
    llm: LLMConfig = LLMConfig()
    workspace: Any = SimpleNamespace(path=DEFAULT_WORKSPACE_ROOT)

    @classmethod
    def from_llm_config(cls, llm_config: Any) -> Self:
        return cls(llm=llm_config)

    @classmethod
    def from_home(cls, path: str | Path) -> Self:
        return cls(llm=(yaml.safe_load((Path.home() / ".metagpt" / path).read_bytes()) or {}).get("llm", {}))

    @classmethod
    def default(cls) -> Self:
        files = filter(Path.exists, (Path.home() / ".metagpt/config2.yaml", METAGPT_ROOT / "config/config2.yaml"))
        return next(map(cls.from_home, () if os.environ.get("ROLEBUS_MODEL") else map(Path.absolute, files)), cls())


config = Config.default()
Context = functools.partial(SimpleNamespace, config=config)
# Equal settings share their connections, and their limit on requests.
_client = functools.cache(lambda arguments: rolebus.LLM(**json.loads(arguments)))


class LLM(rolebus.LLM):
    system_prompt = ""

    def __init__(self, llm_config: LLMConfig | None = None, context: Any = None) -> None:
        self.config = (llm_config or (context or Context()).config.llm).model_copy()
        self.connect()

    def __setattr__(self, name: str, value: Any) -> None:
        holder = {"model": vars(self).get("config"), "config": self, "system_prompt": self}.get(name)
        super().__setattr__(name, value) if holder is None else vars(holder).update({name: value})

    def connect(self) -> None:
        """With the default config it leaves the model to the role at work, or to its team, which --model can set."""
        role, arguments = role_at_work.get(), self.config.arguments()
        inherits = role and (role.llm is not self or role.rc.env) and arguments == config.llm.arguments()
        vars(self).update(vars(_client(json.dumps({} if inherits else arguments))), **_shown)

    async def aask(self, msg: Any, system_msgs: Any = None, format_msgs: Any = None, **more: Any) -> Any:  # type: ignore[override]
        role, images = role_at_work.get(), [given] if isinstance(given := more.get("images") or [], str) else given
        urls = (url if ":" in url else f"data:image/jpeg;base64,{url}" for url in images)
        parts = [{"type": "text", "text": msg}, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
        turns = msg if isinstance(msg, list) else [{"role": "user", "content": parts if images else str(msg)}]
        system = system_msgs or [self.system_prompt or (role.render_persona("") if role else "")]
        self.connect()
        return await super().aask([*(format_msgs or ()), *turns], system, output=more.get("output"))  # type: ignore[arg-type]

    async def aask_batch(self, msgs: list[str], **_: object) -> str:
        chat: list[dict[str, str]] = []
        for text in msgs:
            chat.append({"role": "user", "content": text})
            chat.append({"role": "assistant", "content": await self.aask(chat, [""])})
        return "\n".join(turn["content"] for turn in chat[1::2])

    acompletion_text = functools.partialmethod(aask, system_msgs=[""])

    async def acompletion(self, messages: Any, **_: object) -> Any:
        message = SimpleNamespace(role="assistant", content=await self.aask(messages, [""]))
        return SimpleNamespace(choices=[SimpleNamespace(message=message)])
