"""A model's server on loopback that says what a test tells it to."""

import itertools
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rolebus import LLM


@dataclass
class Raw:
    """A response exactly as given. A list is sent as server-sent events, with a pause for each function in it."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(text, finish="stop", usage=None):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return {"choices": [choice], "usage": usage or {"prompt_tokens": 7, "completion_tokens": 3}}


def chunk(text=None, finish=None):
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}


def refusal(message, status=400, headers=None, **more):
    return Raw({"error": {"message": message, "type": "invalid_request_error", **more}}, status, headers or {})


def _event(item):
    name = f"event: {item['type']}\n" if isinstance(item, dict) and "type" in item else ""
    return f"{name}data: {item if isinstance(item, str) else json.dumps(item)}\n\n"


class Server:
    """`replies` are used in order, then `default`. Each is text, a `Raw`, or a function from the request to one."""

    def __init__(self):
        self.replies = []
        self.default = Raw("nothing scripted", 418)
        self.requests = []
        self.headers = []
        self.paths = []
        self.ports = set()
        outer = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["content-length"])))
                outer.requests.append(request)
                outer.headers.append(self.headers)
                outer.ports.add(self.client_address[1])
                outer.paths.append(self.path)
                known = re.search(r"(/v1|/deployments/\w+)/(chat/completions|responses|messages)(\?|$)", self.path)
                raw = outer._answer(request) if known else Raw("404 page not found", 404)
                if isinstance(raw.body, list):
                    kind, parts = "text/event-stream", [each if callable(each) else _event(each) for each in raw.body]
                elif isinstance(raw.body, str):
                    kind, parts = "text/plain", [raw.body]
                else:
                    kind, parts = "application/json", [json.dumps(raw.body)]
                length = sum(len(part.encode()) for part in parts if not callable(part))
                self.send_response(raw.status)
                for name, value in {"content-type": kind, "content-length": length, **raw.headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                for is_pause, run in itertools.groupby(parts, callable):
                    pieces = list(run)
                    pieces[0]() if is_pause else self.wfile.write("".join(pieces).encode())

            def log_message(self, *_):
                pass

        class Quiet(ThreadingHTTPServer):
            request_queue_size = 128

            def handle_error(self, *_):
                """Clients that are cancelled or killed hang up on purpose."""

        self._http = Quiet(("127.0.0.1", 0), Handler)
        self.root = f"http://127.0.0.1:{self._http.server_port}"
        self.url = f"{self.root}/v1"

    def _answer(self, request):
        reply = self.replies.pop(0) if self.replies else self.default
        reply = reply(request) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        if not request.get("stream"):
            return Raw(completion(reply))
        pieces = [chunk(reply[start : start + 4]) for start in range(0, len(reply), 4)]
        return Raw([*pieces, chunk(finish="stop"), {"choices": [], "usage": completion("")["usage"]}, "[DONE]"])

    def llm(self, model="test-model", **settings):
        return LLM(model, base_url=self.url, **settings)

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
