"""Write code and run it, again until it works, as one action."""

from rolebus import Role, Team
from rolebus.actions import RunCode, WriteCode
from rolebus.flows import DoWhile
from rolebus.tools import Execution


def failed(execution: Execution) -> bool:
    return not execution.ok


team = Team([Role(name="Coder", actions=[DoWhile(WriteCode() >> RunCode(), failed, max_loops=3)])])

if __name__ == "__main__":
    print(team.run_sync(idea="Print the sum of the numbers from 1 to 100.").output)
