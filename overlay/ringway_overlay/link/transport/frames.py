"""What a packet carries. Frames of all streams share packets."""

from typing import Annotated

from msgspec import Meta

from ringway_overlay.codec import Message
from ringway_overlay.link.contact import Addresses

Count = Annotated[int, Meta(ge=0, le=2**62)]

# The most that a frame adds to a packet, beside its bytes or its text.
FRAME_OVERHEAD = 24
PACKET_OVERHEAD = 4
MAX_DETAIL = 800  # bytes of the text in an Abort or a Close


class Ack(Message, frozen=True, tag=0):
    """Packets below `stop`, in alternate runs: received, missing, received..."""

    stop: Count
    delay_ms: Count
    runs: Annotated[tuple[Count, ...], Meta(min_length=1, max_length=63)]

    def covers(self, number: int) -> bool:
        edge, received = self.stop, True
        if number >= edge:
            return False
        for run in self.runs:
            edge -= run
            if number >= edge:
                return received
            received = not received
        return False


class Ping(Message, frozen=True, tag=1):
    """Asks for an acknowledgement at once. With padding, it probes the path."""

    padding: bytes = b""


class StreamData(Message, frozen=True, tag=2):
    stream: Count
    offset: Count
    data: bytes
    last: bool = False


class Credit(Message, frozen=True, tag=3):
    """The sender may send this stream's bytes below `limit`."""

    stream: Count
    limit: Count


class Abort(Message, frozen=True, tag=4):
    """Ends a stream in both directions."""

    stream: Count
    reason: str
    detail: str = ""


class Close(Message, frozen=True, tag=5):
    reason: str
    detail: str = ""
    others: Addresses = ()  # from a host that leaves: where a client can go instead


StreamFrame = StreamData | Credit | Abort
Frame = Ack | Ping | StreamData | Credit | Abort | Close


class Packet(Message, frozen=True):
    frames: list[Frame]


def clip(detail: str) -> str:
    return detail.encode(errors="replace")[:MAX_DETAIL].decode(errors="ignore")
