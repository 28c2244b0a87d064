"""Client CPU a turn, in ms, in a 200-turn tool loop against a loopback server."""

import asyncio
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TURNS = 200
calls = []


async def add(x: int) -> int:
    """Adds one."""
    calls.append(x)
    return x + 1


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        messages = json.loads(raw)["messages"]
        goal = int(next(turn["content"] for turn in messages if turn["role"] == "user"))
        done = sum(turn["role"] == "tool" for turn in messages)
        call = {"id": f"c{done}", "type": "function", "function": {"name": "add", "arguments": json.dumps({"x": done})}}
        message = {"content": "done"} if done == goal else {"content": None, "tool_calls": [call]}
        finish = "stop" if done == goal else "tool_calls"
        choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
        usage = {"prompt_tokens": len(raw) // 4, "completion_tokens": 9, "total_tokens": len(raw) // 4 + 9}
        head = {"id": "r", "created": 1, "model": "gpt-4o-2024-08-06", "object": "chat.completion"}
        body = json.dumps({**head, "choices": [choice], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


async def with_rolebus(url, turns):
    from rolebus import LLM, Agent, Limits

    agent = Agent(tools=[add], llm=LLM("gpt-4o", url, "none"), limits=Limits(max_iterations=turns + 1))
    return (await agent.solve(str(turns))).output


async def with_autogen(url, turns):
    from autogen_agentchat.agents import AssistantAgent
    from autogen_ext.models.openai import OpenAIChatCompletionClient

    client = OpenAIChatCompletionClient(model="gpt-4o", base_url=url, api_key="none")
    agent = AssistantAgent("agent", client, tools=[add], max_tool_iterations=turns + 1, system_message=None)
    result = await agent.run(task=str(turns))
    await client.close()
    return result.messages[-1].content


async def measure(solve, url):
    await solve(url, 2)
    calls.clear()
    began = time.process_time()
    answer = await solve(url, TURNS)
    spent = time.process_time() - began
    assert (answer, calls) == ("done", list(range(TURNS)))
    return spent / TURNS * 1000


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


if __name__ == "__main__":
    print(asyncio.run(measure({"peer": with_autogen, "rolebus": with_rolebus}[sys.argv[1]], sys.argv[2])))
