"""Viewpoints of your own propose at once, a critic objects, and a moderator ranks the ideas."""

from rolebus.teams import brainstorm

team = brainstorm(
    personas={
        "Librarian": "You know what brings people back week after week.",
        "Teenager": "You only go where your friends go.",
    }
)

if __name__ == "__main__":
    print(team.run_sync(idea="How can a public library attract more young people?").output)
