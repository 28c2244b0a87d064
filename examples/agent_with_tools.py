"""An agent answers with a tool of your own, and shows how it got there."""

from rolebus import Agent, tool


@tool(safe_to_repeat=True)
def stock(item: str) -> int:
    """Counts an item in the store."""
    return 3 if "lamp" in item.lower() else 0


agent = Agent(tools=[stock])

if __name__ == "__main__":
    result = agent.solve_sync("How many lamps are in the store?")
    print(result.trace_text())
    print(result.output)
