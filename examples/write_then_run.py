"""One role writes code, and another runs it in the sandbox. Code that fails goes back, up to three times."""

from rolebus import Role, Team, UserRequirement
from rolebus.actions import RunCode, WriteCode

writer = Role(name="Writer", actions=[WriteCode], watch=[UserRequirement, RunCode])
runner = Role(name="Runner", actions=[RunCode], watch=[WriteCode])
team = Team([writer, runner])

if __name__ == "__main__":
    result = team.run_sync(idea="Save the squares of 1 to 10 in squares.csv, and print their sum.")
    print(f"{result.stop_reason}: {result.output}")
