import contextlib

import pytest

from rolebus.testing import ScriptedModel


async def test_an_unexpected_request_fails_even_if_the_code_swallows_it():
    with pytest.raises(AssertionError, match=r"No reply is scripted.*second"), ScriptedModel(["one"]) as model:
        assert await model.aask("first") == "one"
        with contextlib.suppress(Exception):
            await model.aask("second")


def test_an_unused_reply_fails():
    with pytest.raises(AssertionError, match="1 scripted replies were not used: 'spare'"), ScriptedModel(["spare"]):
        pass
