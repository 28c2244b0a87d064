"""One role writes code, and another runs it in the sandbox."""

from rolebus import Role, Team
from rolebus.actions import RunCode, WriteCode

team = Team([Role(name="Writer", actions=[WriteCode]), Role(name="Runner", actions=[RunCode], watch=[WriteCode])])

if __name__ == "__main__":
    result = team.run_sync(idea="Print the sum of the numbers from 1 to 100.")
    execution = result.messages[-1].instruct_content
    print(execution.stdout, execution.stderr, f"exit status {execution.exit_status}")
