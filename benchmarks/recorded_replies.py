"""Serves providers' real replies on loopback, and checks the text, calls and usage that rolebus reads from each.

python benchmarks/recorded_replies.py FOLDER

FOLDER is your own clone of github.com/pydantic/pydantic-ai (MIT), whose tests hold the replies. What is right comes
from elsewhere than rolebus: the makers' SDKs put streams together, and genai-prices extracts the token counts.
"""

import asyncio
import json
import re
import sys
import threading
import warnings
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from anthropic.lib.streaming._beta_messages import accumulate_event
from genai_prices import extract_usage
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat import ChatCompletionChunk

from rolebus import LLM, Action, ModelError, Role, Team
from rolebus.llm.asking import ask_with_tools
from rolebus.llm.window import single

HOSTS = {
    "api.openai.com": "OpenAI",
    "api.anthropic.com": "Anthropic",
    "generativelanguage.googleapis.com": "Gemini",
    "api.groq.com": "Groq",
    "api.mistral.ai": "Mistral",
    "openrouter.ai": "OpenRouter",
}
PATHS = {"/chat/completions": "chat", "/responses": "responses", "/v1/messages": "anthropic"}
TOOLS = [{"name": "any", "description": "", "parameters": {"type": "object", "properties": {}}}]


def recorded(folder):
    """Each reply with status 200 to a request in one of the three protocols."""
    for path in sorted(Path(folder).glob("tests/**/*.yaml")):
        if not any(host in (text := path.read_text()) for host in HOSTS):
            continue
        for place, each in enumerate(yaml.load(text, yaml.CSafeLoader).get("interactions", ())):
            url, response = urlsplit(each["request"]["uri"]), each["response"]
            api = next((api for end, api in PATHS.items() if url.path.endswith(end)), None)
            if (
                api
                and url.hostname in HOSTS
                and each["request"]["method"] == "POST"
                and response["status"]["code"] == 200
            ):
                body = json.dumps(response["parsed_body"]) if "parsed_body" in response else response["body"]["string"]
                yield f"{path.stem}#{place}", HOSTS[url.hostname], api, body


def whole(api, body):
    if body.startswith("{"):
        return json.loads(body)
    events = [json.loads(line[5:]) for line in body.splitlines() if line.startswith("data:") and "[DONE]" not in line]
    if errors := [event for event in events if event.get("error")]:
        return errors[0]
    if api == "responses":
        return [event["response"] for event in events if "response" in event][-1]
    if api == "anthropic":
        message, buffers = None, {}
        for event in (event for event in events if event["type"] != "ping"):
            message = accumulate_event(event=event, current_snapshot=message, json_bufs=buffers, request_headers={})
        return message.model_dump()
    state = ChatCompletionStreamState()
    for event in events:
        # The SDK joins only the fields that OpenAI sends.
        deltas = [choice["delta"] for choice in event["choices"]]
        plain = [{"content": text_of(delta.get("content")), "tool_calls": delta.get("tool_calls")} for delta in deltas]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in plain]
        state.handle_chunk(ChatCompletionChunk.construct(object="chat.completion.chunk", choices=choices))
    usages = [usage for event in events if (usage := event.get("usage") or event.get("x_groq", {}).get("usage"))]
    return state.current_completion_snapshot.model_dump() | {"usage": usages[-1] if usages else None}


def text_of(content):
    return "".join(part["text"] for part in content if part["type"] == "text") if isinstance(content, list) else content


def right_answer(api, reply):
    """The text and the calls, or None for a reply that holds no answer."""
    if reply.get("error") or reply.get("status") == "queued" or reply.get("stop_reason") == "pause_turn":
        return None
    if api == "anthropic":
        text = text_of(reply["content"])
        calls = [(block["name"], block["input"]) for block in reply["content"] if block["type"] == "tool_use"]
    elif api == "responses":
        messages = [item for item in reply["output"] if item["type"] == "message"]
        messages = [item for item in messages if item.get("phase") == "final_answer"] or messages
        text = "".join(part.get("text", "") for item in messages for part in item["content"])
        calls = [(c["name"], json.loads(c["arguments"])) for c in reply["output"] if c["type"] == "function_call"]
    else:
        message = reply["choices"][0]["message"]
        if reply["choices"][0].get("finish_reason") == "length" and not message.get("tool_calls"):
            return None
        text = re.sub(r"(?s)^\s*<think>.*?</think>", "", text_of(message.get("content")) or "")
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [(each["name"], json.loads(each.get("arguments") or "{}") or {}) for each in functions]
    return (text.strip(), calls) if text.strip() or calls else None


def right_usage(provider, api, reply):
    """Input, output and cached tokens, or None if the server gave no counts."""
    if not (usage := reply.get("usage")):
        return None
    if api == "anthropic":
        found = extract_usage(reply, provider_id="anthropic").usage
    else:
        found = extract_usage({"model": "gpt-5", "usage": usage}, provider_id="openai", api_flavor=api).usage
    # Gemini bills its thinking as output, and shows it only in the total.
    output = usage["total_tokens"] - found.input_tokens if provider == "Gemini" else found.output_tokens
    return found.input_tokens, output, found.cache_read_tokens or usage.get("num_cached_tokens") or 0


def stated_cost(usage):
    """With the user's own key, the provider behind OpenRouter bills its part itself."""
    return (
        usage["cost"] + usage["cost_details"]["upstream_inference_cost"] if usage.get("is_byok") else usage.get("cost")
    )


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "application/json" if self.server.body[0] == "{" else "text/event-stream")
        self.end_headers()
        self.wfile.write(self.server.body.encode())

    def log_message(self, *_):
        pass


async def read(url, api, stream):
    answers = []

    class Ask(Action):
        async def run(self, idea: str):
            try:
                reply = await ask_with_tools(self.llm, single(idea), [], TOOLS, False, None)
                calls = [(call["name"], call["arguments"]) for call in reply.calls if "fault" not in call]
                answers.append((reply.text.strip(), calls) if reply.text or calls else None)
            except ModelError:
                answers.append(None)

    llm = LLM("unlisted", url, api=api, stream=stream, max_retries=0)
    usage = (await Team([Role(actions=[Ask])], llm=llm).run(idea="q")).usage
    return answers[0], (usage.input_tokens, usage.output_tokens, usage.cached_tokens), usage.cost


async def main(folder):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    counts = Counter()
    for name, provider, api, server.body in recorded(folder):
        stream, reply = not server.body.startswith("{"), whole(api, server.body)
        answer, usage, cost = await read(f"http://127.0.0.1:{server.server_port}/v1", api, stream)
        wanted, counted = right_answer(api, reply), right_usage(provider, api, reply)
        # A count of zero is a missing one, which rolebus estimates.
        counted = counted and (counted[0] or usage[0], counted[1] or usage[1], counted[2])
        stated = stated_cost(reply.get("usage") or {})
        right = answer == wanted and counted in (usage, None) and (stated is None or abs(stated - cost) < 1e-9)
        marks = {"replies": 1, "streamed": stream, "with calls": bool(wanted and wanted[1]), "no answer": not wanted}
        counts.update({(provider, api, column): n for column, n in (marks | {"right": right}).items()})
        if not right:
            print(f"WRONG {name}: {str(answer)[:200]} {usage} {cost}\n  not {str(wanted)[:200]} {counted} {stated}")
    columns = ["replies", "streamed", "with calls", "no answer", "right"]
    print(f"| Provider | Protocol | {' | '.join(columns)} |")
    for row in sorted({key[:2] for key in counts}):
        print(f"| {' | '.join([*row, *(str(counts[(*row, column)]) for column in columns)])} |")
    replies, right = (sum(n for key, n in counts.items() if key[2] == column) for column in ("replies", "right"))
    print(f"{right} of {replies} are read rightly.")
    return right == replies > 0


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(not asyncio.run(main(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
