"""A program written against a release keeps working, and so does its ledger."""

import re
from pathlib import Path

from public_surface import exported, surface

PINNED = Path(__file__).with_name("public.txt").read_text().splitlines()


def test_nothing_that_is_promised_has_changed():
    assert sorted(set(PINNED) - set(surface())) == [], "A line may only gain optional parts at its end."


def test_nothing_has_become_public_by_accident():
    assert sorted(set(surface()) - set(PINNED)) == [], "Make it private, or promise it: see public_surface.py."


def test_the_manual_mentions_every_public_name():
    manual = "".join(page.read_text() for page in Path(__file__).parent.parent.glob("docs/*.md"))
    assert [name for name in exported() if not re.search(rf"\b{name.rpartition('.')[2]}\b", manual)] == []
