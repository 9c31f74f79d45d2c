"""Floods of leases, filters, members and events."""

import trio

from ringway.directory import places_for, reading_cost, rents
from ringway.directory.protocol import Register
from ringway.pubsub import inbox, tariff
from ringway.pubsub.events import MAX_DATA
from ringway.pubsub.protocol import (
    ADVERTISEMENTS,
    ATTACH,
    BRANCH,
    FEED,
    SUBSCRIPTIONS,
    Accept,
    Attach,
    Interest,
    Join,
    Offer,
    Published,
    Recruit,
)
from ringway_overlay import codec
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Stream
from ringway_overlay.packing import pack
from ringway_tools.lab.flood.calls import affordable
from ringway_tools.lab.flood.honest import STALLED
from ringway_tools.lab.flood.manners import blast, opening, pour
from ringway_tools.lab.flood.rogue import MACHINES, Line, Rogue, framed

_INTEREST = Interest("lab.rogue")  # which honest publishers' advertisements overlap
(_PLACE,) = places_for("lab")
_LEASE_WEIGHT = 5500
_LONG_FILTER = "+".join("a" * 16_000)
_JOINS = 500  # in a batch


async def register_leases(rogue: Rogue) -> None:
    content = codec.encode(_INTEREST)

    def make(number: int) -> bytes:
        return opening(SUBSCRIPTIONS.register, Register(_PLACE, number, content))

    await blast(rogue, _subscribers(rogue), rents.SHARE / _LEASE_WEIGHT, make)


async def register_long_filters(rogue: Rogue) -> None:
    def make(number: int) -> bytes:
        content = codec.encode(Interest(_INTEREST.pattern, f"{_LONG_FILTER} = {number}"))
        return opening(SUBSCRIPTIONS.register, Register(_PLACE, number, content))

    limit = affordable(rogue, reading_cost(len(_LONG_FILTER)))
    await pour(rogue, _subscribers(rogue), limit, make)


async def attach_subscriptions(rogue: Rogue) -> None:
    limit = rents.SHARE / tariff.MEMBER_WEIGHT
    await blast(rogue, _subscribers(rogue), limit, lambda n: opening(ATTACH, Attach(n, _INTEREST)))


async def name_strangers(rogue: Rogue) -> None:
    """Each key recruits the host, for members at addresses where nobody listens."""
    addresses = tuple(f"10.255.0.{n}:7400" for n in range(1, 9))
    limit = rents.SHARE / tariff.MEMBER_WEIGHT / _JOINS
    strangers = (Contact(Id(n), addresses) for n in range(_JOINS))
    joins = pack([Join(each, 0, _INTEREST, 0, None, None) for each in strangers])
    request = opening(BRANCH, Recruit()) + framed(joins)
    await pour(rogue, rogue.lines(16 * MACHINES), limit, lambda _: request)


async def feed_a_stalled_subscription(rogue: Rogue) -> None:
    lines, content = rogue.lines(8 * MACHINES), codec.encode(Interest(STALLED))
    found = await lines[0].endpoint.calls.call(
        rogue.host, ADVERTISEMENTS.register, Register(_PLACE, 0, content)
    )
    event = pack([Published(1, STALLED, {}, bytes(MAX_DATA))])
    request = opening(FEED, Offer(found.update.listings[0].number)) + framed(event)
    await pour(rogue, lines, (inbox.CAPACITY + inbox.OVERFLOW) / MAX_DATA, lambda _: request)


def _subscribers(rogue: Rogue) -> list[Line]:
    """They accept every feed, so that publishers keep them."""

    async def accept(stream: Stream, _: Offer) -> None:
        await stream.send(codec.encode(Accept(0, 0, None)))
        await trio.sleep_forever()

    lines = rogue.lines()
    for line in lines:
        line.endpoint.calls.serve_stream(FEED, accept)
    return lines
