"""A software team turns an idea into tested code, in a new folder under ./workspace."""

from rolebus.teams import software

team = software(rounds=3)

if __name__ == "__main__":
    result = team.run_sync(idea="Write is_even(n), which tells whether an integer is even.")
    print(result.output if result.success else result.error)
    print(result.workspace)
