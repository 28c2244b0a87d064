import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rolebus.remote.mqtt import packets
from rolebus.remote.mqtt.channel import Channel


@given(st.integers(0, 10_000))
def test_lines_arrive_once_and_in_order_whatever_is_lost_repeated_or_late(seed):
    pick = random.Random(seed)
    ends, flying, heard = [Channel(), Channel()], [[], []], [[], []]
    lines = [[f"{n}" + "x" * pick.choice([0, 5, 900]) for n in range(20)] for _ in ends]
    unwritten, now = [list(each) for each in lines], 0
    while not all(end.drained for end in ends) or any(unwritten):
        now, side = now + pick.random() / 4, pick.randrange(2)
        assert now < 5000
        if unwritten[side]:
            ends[side].write(unwritten[side].pop(0))
        for packet in ends[side].packets(pick.choice([20, 300]), now):
            flying[side] += [packet] * pick.choice([0, 1, 1, 1, 1, 1, 1, 2])
        for _ in range(pick.randint(0, len(flying[side]))):
            late = pick.random() < 0.05
            heard[side] += ends[1 - side].take(*flying[side].pop(-1 if late else 0), now)
    assert heard == lines


def test_a_packet_that_acknowledges_what_was_never_sent_is_refused():
    with pytest.raises(ValueError, match="does not fit"):
        Channel().take(0, 5, "", 0)


FIELDS = st.sampled_from(["from", "at", "ack", "text", "content", "id", "send_to", "claims", "instruct_content"])
VALUES = st.one_of(st.none(), st.integers(), st.text(), st.just("0" * 16), st.lists(st.text()))


@given(st.one_of(st.binary(), st.dictionaries(FIELDS, VALUES).map(lambda data: json.dumps(data).encode())))
def test_any_payload_is_read_or_refused(payload):
    for kind in (packets.Post, packets.Piece, packets.Presence):
        try:
            assert isinstance(packets.read(kind, payload), kind)
        except ValueError as error:
            assert str(error)
