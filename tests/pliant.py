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
    "Spec": {"requirements": ["is_even(n) tells whether n is even."]},
    "Design": {"files": [{"path": "even.py"}, {"path": "test_even.py"}]},
    "Split": {"tasks": []},
}
EVEN = "```python\ndef is_even(n):\n    return n % 2 == 0\n\nprint(6 * 7)\n```"
TEST_EVEN = "```python\nfrom even import is_even\n\ndef test_even():\n    assert is_even(2)\n```"


def plan(*tasks):
    return json.dumps(
        {
            "tasks": [
                {"id": n, "action": action, "instruction": text, "depends_on": [1][: n - 1]}
                for n, (action, text) in enumerate(tasks, 1)
            ]
        }
    )


def reply(request):
    prompt = request["messages"][-1]["content"]
    if "- Assign:" in prompt:
        return plan(("Assign", "Write even.py."), ("Assign", "Write test_even.py."))
    if schema := request.get("response_format", {}).get("json_schema", {}).get("schema"):
        if schema["title"] == "Plan":
            return plan(("WriteCode", "Write it."), ("RunCode", "Run it."))
        return json.dumps(BY_TITLE.get(schema["title"]) or instance(schema, schema))
    if "Review it as" in prompt:
        return json.dumps({"requirements": [{"evidence": "It does.", "status": "met"}], "problems": []})
    if request.get("tools") and request["messages"][-1]["role"] == "user" and len(request["messages"]) < 3:
        function = request["tools"][0]["function"]
        return calling(function["name"], json.dumps(instance(function["parameters"], function["parameters"])))
    if "Write test_even.py" in prompt:
        return f"test_even.py\n{TEST_EVEN}"
    if "```python" in prompt or "Write even.py" in prompt:
        return f"even.py\n{EVEN}"
    return "Some words."
