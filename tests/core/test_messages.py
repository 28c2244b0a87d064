import pytest
from parts import Ask, role
from pydantic import BaseModel, ValidationError

from rolebus import Action, Message, Role, Team, UsageError


class Order(BaseModel):
    items: list[str]


def test_addresses_take_classes_instances_and_strings():
    bob = Role(name="Bob")
    message = Message("hi", cause_by=Ask(), sent_from=bob, send_to=[bob, "Eve", Role])
    assert (message.cause_by, message.sent_from, message.send_to) == ("Ask", "Bob", {"Bob", "Eve", "Role"})
    assert Message("hi", cause_by=Action(name="Say")).cause_by == "Say"
    assert Message("hi").send_to == Message("hi", send_to="").send_to == {"<all>"}
    message.send_to = "Eve"
    assert message.send_to == {"Eve"}


def test_a_list_of_messages_formats_as_a_prompt():
    assert f"{[Message('hi', role='Coder')]}" == "[Coder: hi]"
    assert str(Message(content="hi")) == "user: hi"


def test_bad_fields_are_named():
    with pytest.raises(UsageError, match="got 3"):
        Message("hi", send_to=3)
    with pytest.raises(UsageError, match="not list"):
        Message("hi", instruct_content=[1])
    with pytest.raises(ValidationError, match="sendto"):
        Message("hi", sendto="Bob")


@pytest.mark.parametrize("payload", [Order(items=["tea"]), {"items": ["tea"]}])
async def test_a_payload_is_delivered_and_nobody_can_change_it(payload):
    def items(of):
        return of["items"] if isinstance(of, dict) else of.items

    class Vandal(Role):
        async def _act(self):
            items(self.rc.news[0].instruct_content).append("graffiti")

    sender = role("Sender", "Send", body=lambda _: payload)
    result = await Team([sender, Vandal(watch="Send")]).run(idea="go")
    items(payload).append("later")
    delivered = result.messages[1].instruct_content
    assert type(delivered) is type(payload)
    assert items(delivered) == ["tea"]
    assert result.rounds == 2


async def test_a_published_message_is_frozen_and_publishing_it_again_makes_a_copy():
    class Forwarder(Role):
        async def _act(self):
            return self.rc.news[0]

    result = await Team([role("A", "Say"), Forwarder(watch="Say", name="F")]).run(idea="x", n_round=2)
    _, first, second = result.messages
    with pytest.raises(UsageError, match="cannot be changed"):
        first.content = "edited"
    assert not hasattr(first.send_to, "add")
    assert (first.id, second.id, second.content) == ("1:A:1", "2:F:1", first.content)
    edited = first.model_copy(update={"send_to": Role(name="Z")})
    assert (edited.id, edited.send_to, first.send_to) == ("", {"Z"}, {"<all>"})


async def test_a_subclass_keeps_its_fields():
    class Urgent(Message):
        level: int = 1

    reply = await role("A", "Say", body=lambda _: Urgent("fire", level=3)).run("x")
    assert (type(reply), reply.level, reply.instruct_content) == (Urgent, 3, None)


def test_a_payloads_text_does_not_depend_on_the_order_of_a_set():
    class Tagged(BaseModel):
        tags: set[str]

    assert Message(Tagged(tags=set("fedcba"))).content == '{"tags":["a","b","c","d","e","f"]}'
