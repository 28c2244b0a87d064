"""`Each` runs one node over a list."""

import asyncio

import pytest
from pydantic import BaseModel

from rolebus import Action, Role, RunFailed, Team, UsageError
from rolebus.flows import Context, Each, Flow
from rolebus.testing import ScriptedModel


class Book(BaseModel):
    pages: int


class Seen(Context):
    pages: list[int] = []


def words(text: str) -> list[str]:
    return text.split()


async def test_the_items_run_at_once_and_results_and_contexts_keep_their_order():
    barrier = asyncio.Barrier(3)

    async def read(book: Book, seen: Seen) -> int | None:
        await barrier.wait()
        await asyncio.sleep(book.pages / 1000)
        seen.pages.append(book.pages)
        return book.pages or None

    def both(results: list, seen: Seen):
        return results, seen.pages

    books = [Book(pages=pages) for pages in (30, 0, 10)]
    assert await asyncio.wait_for(Flow(Each(read), both).run(books), 30) == ([30, None, 10], [30, 0, 10])


async def test_an_instruction_sees_its_own_item_alone_and_equal_items_each_get_a_call():
    flow = Flow(words, Each(Action(name="Shout", instruction="Shout it.")))
    with ScriptedModel([lambda request: request.messages[-1]["content"].split()[-3].upper()] * 3) as model:
        result = await (team := Team([Role(actions=[flow])], llm=model)).run(idea="tea jam tea", run_id="r")
    assert result.output == '["TEA", "JAM", "TEA"]' and (await team.replay("r")).difference is None


async def test_an_empty_list_gives_an_empty_list_and_anything_else_an_error():
    assert await Flow(words, Each(str.upper)).run("") == []
    with pytest.raises(UsageError, match="needs a list, but got a str"):
        await Each(words).run("tea")


async def test_two_branches_that_each_replace_a_record_do_not_blend():
    class Offer(BaseModel):
        item: str = "hat"
        price: int = 5

    class Deal(Context):
        offer: Offer = Offer()

    def bid(word: str, deal: Deal) -> None:
        deal.offer = Offer(item="car") if word == "car" else Offer(price=1)

    with pytest.raises(RunFailed, match=r"2 parallel branches changed Deal\.offer\. "):
        await Team([Role(actions=[Flow(words, Each(bid))])]).run(idea="car cheap")
