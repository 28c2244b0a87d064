"""Replies that fit whatever is asked, for running the manual's code and the examples on a loopback server."""

import json

from strict import calling


def instance(schema, root):
    if "$ref" in schema:
        return instance(root["$defs"][schema["$ref"].rpartition("/")[2]], root)
    if "enum" in schema or "const" in schema:
        return schema.get("const") or schema["enum"][0]
    if schema["type"] == "object":
        return {name: instance(part, root) for name, part in schema["properties"].items()}
    return (
        [instance(schema["items"], root)]
        if schema["type"] == "array"
        else {"string": "text", "boolean": True}.get(schema["type"], 1)
    )


BY_TITLE = {
    "Design": {"files": [{"path": "even.py", "defines": ["is_even(n)"]}]},
    "Split": {"tasks": []},
    "Plan": {
        "tasks": [
            {"id": 1, "action": "WriteCode", "instruction": "Write it.", "depends_on": []},
            {"id": 2, "action": "RunCode", "instruction": "Run it.", "depends_on": [1]},
        ]
    },
}


def reply(request):
    prompt = request["messages"][-1]["content"]
    if schema := request.get("response_format", {}).get("json_schema", {}).get("schema"):
        return json.dumps(BY_TITLE.get(schema["title"]) or instance(schema, schema))
    if request.get("tools") and request["messages"][-1]["role"] == "user" and len(request["messages"]) < 3:
        function = request["tools"][0]["function"]
        return calling(function["name"], json.dumps(instance(function["parameters"], function["parameters"])))
    if "pytest" in prompt:
        return "```python\ndef test_even():\n    assert is_even(2)\n```"
    if "```python" in prompt:
        return "```python\ndef is_even(n):\n    return n % 2 == 0\n\nprint(6 * 7)\n```"
    return "Some words."
