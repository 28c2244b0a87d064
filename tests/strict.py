"""What a strict server demands of the calls in a request."""

import json

from loopback import Raw, completion


def complaint(messages):
    ids, open_calls = set(), []
    for turn in messages:
        if turn["role"] == "tool":
            if turn["tool_call_id"] not in open_calls:
                return "a result without its call"
            open_calls.remove(turn["tool_call_id"])
            continue
        if open_calls:
            return "a call without its result"
        if turn.get("tool_calls") == [] or not (turn.get("content") or turn.get("tool_calls")):
            return "an empty turn or list"
        for call in turn.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            if not call["id"] or call["id"] in ids:
                return "an empty or repeated id"
            if not isinstance(arguments, str) or not isinstance(json.loads(arguments), dict):
                return "arguments that are no JSON object in a string"
            ids.add(call["id"])
            open_calls.append(call["id"])
    return "a call without its result" if open_calls else None


def strictly(reply):
    def answer(request):
        wrong = complaint(request["messages"]) or (request.get("tools") == [] and "an empty list of tools")
        return Raw({"error": {"message": f"strict: {wrong}"}}, 400) if wrong else reply

    return answer


def calling(name, arguments, finish="tool_calls", **more):
    body = completion(None, finish)
    call = {"id": "same", "type": "function", "function": {"name": name, "arguments": arguments}}
    body["choices"][0]["message"] |= {"tool_calls": [call], **more}
    return Raw(body)
