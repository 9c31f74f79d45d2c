import asyncio
import functools
import inspect
import time

import pytest

import ringway.asyncio
import ringway.sync
from ringway.bridge.portal import Portal
from ringway.bridge.steps import block_on
from ringway.testing import open_swarm

TIMEOUT = 60


@pytest.fixture(scope="module")
def invite():
    """Of a host on loopback UDP, which has a thread to itself."""
    portal = Portal()
    (host,) = block_on(portal.open(open_swarm(1))).peers
    yield lambda *rights, **options: portal.call(lambda: host.invite(rights, **options))
    block_on(portal.close())


@pytest.fixture(scope="module")
def ticket(invite):
    return invite("client", name="tester")


@pytest.fixture
def peer(ticket):
    with ringway.sync.open_peer(ticket) as peer:
        yield peer


@pytest.fixture
def name(request):
    """A subject, bucket or mailbox that no other test uses."""
    return "".join(each for each in request.node.name[-40:].lower() if each.isalnum())


def on_asyncio(test):
    """The test gets a `ringway.asyncio` peer in the place of its first argument, the ticket."""

    @functools.wraps(test)
    def run(ticket, **fixtures):
        async def main():
            async with asyncio.timeout(TIMEOUT), ringway.asyncio.open_peer(ticket) as peer:
                await test(peer, **fixtures)

        asyncio.run(main())

    signature = inspect.signature(test)
    first, *others = signature.parameters.values()
    run.__signature__ = signature.replace(parameters=[first.replace(name="ticket"), *others])
    del run.__wrapped__
    return run


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


async def started(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def cancel_as_it_arrives(reader):
    """The loop is blocked, so the receive has had no chance to return."""
    receiving = await started(reader.receive())
    wait_until(lambda: reader._incoming._items)
    await cancel(receiving)
