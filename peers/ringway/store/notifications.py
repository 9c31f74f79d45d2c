"""Waiting for hosts to have news of a bucket, over one stream to each."""

import contextlib
import math
from dataclasses import dataclass, field
from random import Random

import trio

from ringway.store.protocol import WATCH, NewShards, NewWrites, OpenWatch, WatchTopic
from ringway_overlay import codec
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Rpc, Stream
from ringway_overlay.tasks import Signal, jittered, open_background

_SILENCE_TIMEOUT = 7.0  # a little over a link's keepalive, and well before the link would give up
_REOPEN_DELAY = 0.25


@dataclass
class _HostWaits:
    waiting: dict[WatchTopic, trio.Event] = field(default_factory=dict)
    unsent: list[NewWrites | NewShards] = field(default_factory=list)
    wanted: Signal = field(default_factory=Signal)


class ChangeNotifier:
    def __init__(self, rpc: Rpc, random: Random, bucket: str, prefix: str) -> None:
        self._rpc, self._random = rpc, random
        self._request = OpenWatch(bucket, prefix)
        self._to_open, self._opening = trio.open_memory_channel[tuple[Contact, _HostWaits]](
            math.inf
        )
        self._lines: dict[Id, _HostWaits] = {}

    async def run(self) -> None:
        async with open_background() as nursery:
            async for host, line in self._opening:
                nursery.start_soon(self._keep_open, host, line)

    async def wait(self, host: Contact, news: NewWrites | NewShards) -> None:
        """Return when the host has such news, or can no longer be relied on to tell of it."""
        if not (line := self._lines.get(host.id)):
            line = self._lines[host.id] = _HostWaits()
            self._to_open.send_nowait((host, line))
        told = line.waiting[news.subject] = trio.Event()
        line.unsent.append(news)
        line.wanted.notify()
        await told.wait()

    async def _keep_open(self, host: Contact, line: _HostWaits) -> None:
        # Whatever ends it, those who wait read again, and find out if it matters.
        with contextlib.suppress(Error), trio.move_on_after(_SILENCE_TIMEOUT) as patience:
            stream = await self._rpc.open_stream(host, WATCH, self._request)
            patience.deadline = math.inf
            with stream:
                async with open_background() as nursery:
                    nursery.start_soon(_send, stream, line)
                    nursery.start_soon(_receive, stream, line)
                    await _until_silent_or_unused(stream, line)
        await trio.sleep(jittered(self._random, _REOPEN_DELAY))
        for told in self._lines.pop(host.id).waiting.values():
            told.set()


async def _send(stream: Stream, line: _HostWaits) -> None:
    while True:
        unsent, line.unsent = line.unsent, []
        stream.send_nowait(*map(codec.encode, unsent))
        await line.wanted.wait()


async def _receive(stream: Stream, line: _HostWaits) -> None:
    while True:
        for subject in await stream.receive(list[WatchTopic]):
            if subject in line.waiting:
                line.waiting.pop(subject).set()


async def _until_silent_or_unused(stream: Stream, line: _HostWaits) -> None:
    deadline, was_used = trio.current_time() + _SILENCE_TIMEOUT, True
    while deadline > trio.current_time() and (was_used or line.waiting):
        was_used = bool(line.waiting)
        await trio.sleep_until(deadline)
        deadline = stream.last_heard + _SILENCE_TIMEOUT
