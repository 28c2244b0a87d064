"""config2.yaml, and an `LLM` that follows it, shows its replies and, unlike the core's, can be changed."""

import functools
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import yaml
from pydantic import BaseModel, Field

import rolebus
from rolebus.logs import logger
from rolebus.metagpt._values import DEFAULT_WORKSPACE_ROOT, METAGPT_ROOT, AIMessage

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
Context = type("Context", (SimpleNamespace,), {"config": config, "__module__": __name__})
# Equal settings share their connections, and their limit on requests.
_client = functools.cache(lambda arguments: rolebus.LLM(**json.loads(arguments)))


class LLM(rolebus.LLM):
    system_prompt, use_system_prompt = "", True

    def __init__(self, llm_config: LLMConfig | None = None, context: Any = None) -> None:
        given = llm_config or (context or Context()).config.llm
        # The default config gives way to the model of the role at work or of its team, which --model can set.
        self.config, self.usual = given.model_copy(), given.arguments() if given is config.llm else None
        self.connect()

    def __setattr__(self, name: str, value: Any) -> None:
        holder = {"model": vars(self).get("config"), "config": self, "system_prompt": self}.get(name)
        super().__setattr__(name, value) if holder is None else vars(holder).update({name: value})

    def connect(self) -> None:
        client = _client(json.dumps(arguments := self.config.arguments()))
        vars(self).update(vars(_client("{}") if arguments == self.usual else client), default_llm=client, **_shown)

    async def aask(self, msg: Any, system_msgs: Any = None, format_msgs: Any = None, **more: Any) -> Any:  # type: ignore[override]
        images, _, _ = (more.pop(name, None) for name in ("images", "stream", "timeout"))
        urls = ([images] if isinstance(images, str) else images) or ()
        urls = (url if ":" in url else f"data:image/jpeg;base64,{url}" for url in urls)
        parts = [{"type": "text", "text": msg}, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
        turns = msg if isinstance(msg, list) else [{"role": "user", "content": parts if images else str(msg)}]
        system = system_msgs or ([self.system_prompt] if self.system_prompt else rolebus.Action().system_messages())
        self.connect()
        return await super().aask([*(format_msgs or ()), *turns], system if self.use_system_prompt else [], **more)

    async def aask_batch(self, msgs: list[str], **_: object) -> str:
        chat: list[dict[str, str]] = []
        for text in msgs:
            chat.append({"role": "user", "content": text})
            chat.append({"role": "assistant", "content": await self.aask(chat, [""])})
        return "\n".join(turn["content"] for turn in chat[1::2])

    acompletion_text = functools.partialmethod(aask, system_msgs=[""])

    async def acompletion(self, messages: Any, **_: object) -> Any:
        return SimpleNamespace(choices=[SimpleNamespace(message=AIMessage(content=await self.aask(messages, [""])))])
