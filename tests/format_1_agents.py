"""The teams of fixtures/format-1-agents.*, which 4244df6 wrote on SQLite, on Postgres and as an export.

The runs: "hello" and "more" of the session "chat"; "refund", which has sent a mail and waits for an approval; and
"killed", whose process was killed in its third turn, after that turn's first call.
"""

from pathlib import Path

from rolebus import Agent, Message, Role, Team, tool


def send_mail(text: str) -> str:
    """Sends a mail."""
    with Path("mails.txt").open("a") as mails:
        mails.write(f"{text}\n")
    return "sent"


@tool(needs_approval=True)
def refund(amount: int) -> str:
    """Pays money back."""
    return f"receipt for {amount}"


def desk(**options):
    return Agent(name="Desk", tools=[send_mail, refund], **options)


class Collector(Role):
    words: list[str] = []

    async def _act(self):
        self.words.append(await self._aask(f"Word {len(self.words)}?") + await self._aask("And its ending?"))
        return Message(" ".join(self.words), send_to="<self>" if len(self.words) < 4 else "<none>")


def collecting(**options):
    return Team([Collector()], **options)
