"""A discussion in which a model picks each speaker, until they agree or the limit is reached."""

from rolebus import Role
from rolebus.teams import roundtable

team = roundtable(
    [
        Role(name="Owner", profile="owner of a bakery", goal="Keep the shop profitable."),
        Role(name="Baker", profile="head baker", goal="Keep the bread good, and the hours bearable."),
        Role(name="Regular", profile="customer of ten years"),
    ],
    next_speaker="model",
    rounds=2,
)

if __name__ == "__main__":
    print(team.run_sync(idea="Should the bakery open on Sundays?").output)
