"""What a benchmark and its two processes tell each other, as lines of JSON on pipes.

A side gets its `Job`, and answers null once it is ready. It then gets null as its cue: the
publisher to start, the subscribers to expect no more. Last, it sends its `Report`.
"""

from typing import Literal, TypeVar

import msgspec
import trio

from ringway_tools.bench.pubsub.workloads import Workload

T = TypeVar("T")

Api = Literal["trio", "asyncio", "sync"]
Role = Literal["publisher", "subscribers"]


class Job(msgspec.Struct, frozen=True):
    role: Role
    ticket: str
    workload: Workload
    batched: bool
    api: Api = "trio"

    def __repr__(self) -> str:
        return f"<Job of the {self.role}>"


class Report(msgspec.Struct):
    """Times are from the monotonic clock, which all processes of a machine share."""

    began: float = 0.0
    ended: float = 0.0
    cpu: float = 0.0
    times: list[float] = []  # when each event of a paced workload was sent, or arrived
    serials: list[list[int]] = []  # of the events that each subscriber got


class Pipe:
    """One end of the pair of pipes between a benchmark and a side."""

    def __init__(self, incoming: trio.abc.ReceiveStream, outgoing: trio.abc.SendStream) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    async def send(self, message: object = None) -> None:
        await self._outgoing.send_all(msgspec.json.encode(message) + b"\n")

    async def receive(self, kind: type[T]) -> T:
        """The two ends take turns, so nothing follows the end of a line."""
        line = bytearray()
        while not line.endswith(b"\n"):
            if not (chunk := await self._incoming.receive_some()):
                raise trio.BrokenResourceError("the other end has gone")
            line += chunk
        return msgspec.json.decode(line, type=kind)

    async def wait(self) -> None:
        await self.receive(type(None))

    async def take_cue(self) -> None:
        """Say that this side is ready, and wait until the benchmark answers."""
        await self.send()
        await self.wait()
