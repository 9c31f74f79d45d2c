"""A user's program, for mypy alone. An `ignore` that is not needed is an error too."""

from typing import Any, assert_type

import ringway.asyncio as aio
from ringway import Entry, Event, Route, Statistics, sync


async def on_asyncio() -> None:
    assert_type(await aio.open_peer(host=True), aio.Peer)
    aio.open_peer(hots=True)  # type: ignore[call-arg]
    async with aio.open_peer() as peer, peer.subscribe("a", retained=True) as events:
        assert_type(events, aio.Subscription)
        assert_type([event async for event in events], list[Event])
        assert_type(await peer.session().bucket("b").get("k", read=1), Entry | None)
        assert_type(await peer.bucket("b").watch().receive(), Entry)
        assert_type(await peer.bucket("b", type=Route).get("k"), Entry[Route] | None)
        assert_type((await peer.bucket("b", type=int).watch().receive()).value, int)
        assert_type((await events.receive()).decode(Route), Route)
        assert_type(await peer.lookup(b"k"), Route)
        assert_type(await peer.stub("s").add(1), Any)
        assert_type(peer.statistics(), Statistics)
        async for letter in peer.mailbox("m"):
            assert_type(letter, aio.Letter)
            await letter.ack()
        await peer.bucket("b").put("k", "text")  # type: ignore[arg-type]
        await peer.flush(wait="soon")  # type: ignore[arg-type]
        peer.flush()  # type: ignore[unused-coroutine]


def plainly() -> None:
    with sync.open_peer(state="folder") as peer, peer.subscribe("a") as events:
        assert_type(events.receive(timeout=1), Event)
        assert_type(list(events), list[Event])
        assert_type(peer.bucket("b").list("prefix"), list[Entry])
        assert_type(peer.session().bucket("b", type=int).list(), list[Entry[int]])
        assert_type(peer.mailbox("m").open().receive_many(5), list[sync.Letter])
        assert_type(peer.invite(["sub:a"], ttl=60), str)
        peer.create_mailbox("m")  # type: ignore[call-arg]
        peer.advertise("a", slow="never")  # type: ignore[arg-type]
