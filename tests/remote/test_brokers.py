"""Brokers as people set them up, and other programs on them."""

import asyncio
import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from parts import role, said
from services import free_port, mosquitto, program

from rolebus import Message, RemoteRole, Role, RunFailed, Runs, Team, TransportError, join


def host(url, **options):
    return Team([RemoteRole(name="Bob")], broker=url, **options)


def password_file():
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", "passwords", "ann", "p@ss/word"], check=True)
    return Path("passwords").read_text()


@pytest.mark.parametrize("limit", ["max_packet_size 5000", "message_size_limit 2000"])
async def test_a_message_larger_than_the_brokers_limit_arrives(bring, limit):
    text = 'a "quote" \\ é \ud800\n' * 20_000
    with mosquitto(limit) as broker:
        guest = bring(role("Bob", "Echo", body=str), broker=(url := f"mqtt://127.0.0.1:{broker.port}/r"), once=True)
        assert said(await host(url).run(idea=text)) == [text.replace("\ud800", "\ufffd")] * 2
        await guest


async def test_tls_and_passwords(bring, monkeypatch):
    making = "req -x509 -newkey rsa:2048 -nodes -keyout key -out ca -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([program("openssl"), *making.split()], check=True, capture_output=True)
    files = {"ca": Path("ca").read_text(), "key": Path("key").read_text(), "passwords": password_file()}
    with mosquitto("certfile ca", "keyfile key", "allow_anonymous false", "password_file passwords", files=files) as at:
        url = f"mqtts://ann:p%40ss%2Fword@127.0.0.1:{at.port}/r?ca=ca"
        for wrong, complaint in [
            (url.replace("word", "ward"), "refuses this user name or password"),
            (url.removesuffix("?ca=ca"), "Cannot trust"),
        ]:
            with pytest.raises(TransportError, match=complaint) as caught:
                await host(wrong).run(idea="x")
            assert "p%40ss" not in str(caught.value)
        monkeypatch.setenv("ROLEBUS_BROKER_PASSWORD", "p@ss/word")
        guest = bring(role("Bob", "Work"), broker=url.replace(":p%40ss%2Fword", ""), once=True)
        assert (await host(url).run(idea="x")).output == "Work(x)"
        await guest


async def test_an_unreachable_broker_a_denied_topic_and_an_absent_role_are_named(room, bring):
    async def complaint(work):
        with pytest.raises(TransportError) as caught:
            await work
        return str(caught.value)

    bring(role("Bobb", "Work"))
    with mosquitto("acl_file acl", files={"acl": "topic readwrite open/#\n"}) as strict:
        unreachable, denied, absent = await asyncio.gather(
            complaint(join(Role(), f"mqtt://127.0.0.1:{free_port()}/r")),
            complaint(host(f"mqtt://127.0.0.1:{strict.port}/closed").run(idea="x")),
            complaint(host(f"{room}?wait=3", ledger="runs.db").run(idea="x")),
        )
    assert "Cannot reach the broker" in unreachable and "refused" in unreachable
    assert "read and write the topics closed/v1/#" in denied
    assert "Bob did not join" in absent and 'Did you mean "Bobb"' in absent
    assert Runs("runs.db").ids() == []


async def test_the_later_of_two_claims_is_refused_and_the_first_goes_on(room, bring):
    began, go_on = asyncio.Event(), asyncio.Event()

    async def work(text):
        began.set()
        await go_on.wait()
        return "first"

    bring(role("Bob", "Work", body=work))
    running = asyncio.create_task(host(room).run(idea="x"))
    await began.wait()
    with pytest.raises(TransportError, match="Another process already brings Bob"):
        await join([role("Al", "Other"), role("Bob", "Work")], room)
    with pytest.raises(TransportError, match="Another process already hosts a team"):
        await host(room).run(idea="y")
    go_on.set()
    assert (await running).output == "first"


async def test_a_broker_that_stays_away_stops_the_run_and_it_can_be_resumed(bring):
    with mosquitto() as broker:
        url, kills = f"mqtt://127.0.0.1:{broker.port}/r", [broker.kill]
        guest = bring(role("Bob", "Work", body=lambda _: kills.pop()() if kills else "done"), broker=url)
        with pytest.raises(RunFailed, match=r"in 2 seconds\. The broker has not come back"):
            await host(f"{url}?wait=2", ledger="runs.db").run(idea="x", run_id="r")
        broker.start()
        assert (await host(url, ledger="runs.db").run(run_id="r")).output == "done"
        guest.cancel()


async def test_mosquitto_sub_watches_and_mosquitto_pub_posts_once_also_across_a_restart(room, logged):
    parts = urlsplit(room)
    at, topics = ["-h", "127.0.0.1", "-p", str(parts.port)], f"{parts.path[1:]}/v1"
    watching = [
        *at,
        "-v",
        *(word for level in ("messages", "status", "posted") for word in ("-t", f"{topics}/{level}")),
    ]
    watcher = await asyncio.create_subprocess_exec(program("mosquitto_sub"), *watching, stdout=subprocess.PIPE)

    def publish(level, payload):
        subprocess.run([program("mosquitto_pub"), *at, "-q", "1", "-t", f"{topics}/{level}", "-s"], input=payload)

    async def seen(level, **fields):
        while True:
            topic, _, payload = (await asyncio.wait_for(watcher.stdout.readline(), 30)).decode().partition(" ")
            if topic == f"{topics}/{level}" and fields.items() <= json.loads(payload).items():
                return json.loads(payload)

    try:
        await asyncio.sleep(0.3)
        for posts in (["one", "one", "two"], ["two", "three"]):
            team = Team([role("A", "Shout", body=str.upper, each=True)], broker=room, ledger="runs.db")
            running = asyncio.create_task(team.run(run_id="r", listen=True))
            await seen("status", status="running", listening=True)
            for junk in [b"\xff\0", b"[" * 5000, b'{"content": 5}', b'{"content": "x", "send_to": "Nobody"}']:
                for level in ("post", "presence"):
                    publish(level, junk)
            publish("post", json.dumps({"content": "x" * 1_000_000}).encode())
            for text in posts:
                publish("post", json.dumps({"id": text, "content": text}).encode())
                await seen("posted", id=text)
            while posts[-1].upper() not in [message.content for message in team.env.history]:
                await asyncio.sleep(0.01)
            team.cancel()
            result = await running
            await seen("status", status="cancelled")
        assert [m.content for m in result.messages if m.sent_from] == ["ONE", "TWO", "THREE"]
        assert any("Dropped a payload" in line for line in logged)

        await Team([role("A", "Long", body=lambda text: text * 100_000)], broker=room).run(idea="ab")
        assert (await seen("messages", sent_from="A", cause_by="Long", cut=True))["content"].startswith("abab")

        await Team([role("A", "Hear")], broker=room).run(idea=Message("odd", instruct_content={"mean": float("nan")}))
        assert (await seen("messages", content="odd"))["instruct_content"] == {"mean": None}
    finally:
        watcher.kill()
        await watcher.communicate()
