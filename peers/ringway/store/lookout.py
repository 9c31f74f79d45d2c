"""Waiting for hosts to have news of a bucket, over one stream to each."""

import contextlib
import math
from dataclasses import dataclass, field
from random import Random

import trio

from ringway.store.protocol import ATTEND, Attend, NewShards, NewWrites, Subject
from ringway_overlay import codec
from ringway_overlay.errors import Error
from ringway_overlay.identity import Id
from ringway_overlay.link import Calls, Contact, Stream
from ringway_overlay.tasks import jittered
from ringway_overlay.world import Signal, open_background

_SILENCE = 7.0  # a little over a link's keepalive, and well before the link would give up
_PAUSE = 0.25


@dataclass
class _Line:
    waiting: dict[Subject, trio.Event] = field(default_factory=dict)
    unsent: list[NewWrites | NewShards] = field(default_factory=list)
    wanted: Signal = field(default_factory=Signal)


class Lookout:
    def __init__(self, calls: Calls, random: Random, bucket: str, prefix: str) -> None:
        self._calls, self._random = calls, random
        self._request = Attend(bucket, prefix)
        self._to_open, self._opening = trio.open_memory_channel[tuple[Contact, _Line]](math.inf)
        self._lines: dict[Id, _Line] = {}

    async def run(self) -> None:
        async with open_background() as nursery:
            async for host, line in self._opening:
                nursery.start_soon(self._keep_open, host, line)

    async def wait(self, host: Contact, news: NewWrites | NewShards) -> None:
        """Return when the host has such news, or can no longer be relied on to tell of it."""
        if not (line := self._lines.get(host.id)):
            line = self._lines[host.id] = _Line()
            self._to_open.send_nowait((host, line))
        told = line.waiting[news.subject] = trio.Event()
        line.unsent.append(news)
        line.wanted.notify()
        await told.wait()

    async def _keep_open(self, host: Contact, line: _Line) -> None:
        # Whatever ends it, those who wait read again, and find out if it matters.
        with contextlib.suppress(Error), trio.move_on_after(_SILENCE) as patience:
            stream = await self._calls.open_stream(host, ATTEND, self._request)
            patience.deadline = math.inf
            with stream:
                async with open_background() as nursery:
                    nursery.start_soon(_send, stream, line)
                    nursery.start_soon(_receive, stream, line)
                    await _until_silent_or_unused(stream, line)
        await trio.sleep(jittered(self._random, _PAUSE))
        for told in self._lines.pop(host.id).waiting.values():
            told.set()


async def _send(stream: Stream, line: _Line) -> None:
    while True:
        unsent, line.unsent = line.unsent, []
        stream.send_nowait(*map(codec.encode, unsent))
        await line.wanted.wait()


async def _receive(stream: Stream, line: _Line) -> None:
    while True:
        for subject in await stream.receive(list[Subject]):
            if subject in line.waiting:
                line.waiting.pop(subject).set()


async def _until_silent_or_unused(stream: Stream, line: _Line) -> None:
    deadline, was_used = trio.current_time() + _SILENCE, True
    while deadline > trio.current_time() and (was_used or line.waiting):
        was_used = bool(line.waiting)
        await trio.sleep_until(deadline)
        deadline = stream.last_heard + _SILENCE
