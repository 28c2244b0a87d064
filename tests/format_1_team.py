"""The team of fixtures/format-1.db and .jsonl. Those files never change: every later release must open them."""

import datetime

from pydantic import BaseModel

from rolebus import Action, Message, Role, Team, ask_user, effect
from rolebus.tools import workspace_path


class Note(BaseModel):
    text: str
    tags: set[str] = set()


class Draft(Action):
    async def run(self, topic: str) -> Note:
        note = await self._aask(f"Write a note about {topic}, and keep it as short as you possibly can.", output=Note)
        (workspace_path() / "note.txt").write_text(note.text)
        return note


class Stamp(Action):
    recorded = True

    async def run(self, note: Note) -> Note:
        return Note(text=f"{note.text}!", tags=note.tags)


class Writer(Role):
    topics: list[str] = []

    async def _observe(self):
        self.topics.append(self.rc.news[0].content)
        return 1


class Editor(Role):
    async def _act(self):
        day = await effect(datetime.date.today)
        answer = await ask_user(f"Publish {self.rc.news[0].instruct_content.text}?")
        self.finish({"day": day, "answer": answer})
        return Message(answer, send_to="<none>")


def build(**options):
    return Team([Writer(actions=[Draft, Stamp], react_mode="by_order"), Editor(watch=Stamp), Role(watch=[])], **options)
