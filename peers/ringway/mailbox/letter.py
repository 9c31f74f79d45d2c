"""An event from a mailbox, as a program holds it."""

from collections.abc import Callable

import trio

from ringway.mailbox.definition import LONGEST
from ringway.mailbox.protocol import LetterVerdict, Place, VerdictKind
from ringway.pubsub import Event
from ringway_overlay.errors import BadInput


class Letter(Event, frozen=True, kw_only=True):
    """It stays in the mailbox until it is acknowledged, and is delivered again if that is late."""

    deliveries: int  # this one included
    _place: Place
    _settle: Callable[[LetterVerdict], None]

    async def ack(self) -> None:
        """Have it removed. That is sent at once; `Mailbox.flush` waits until it is stored."""
        await self._say(LetterVerdict(self._place, VerdictKind.ACK))

    async def retry(self, after: float = 0) -> None:
        """Give it back, to be delivered again after so many seconds."""
        if isinstance(after, bool) or not isinstance(after, int | float):
            raise BadInput(f"a delay is a number of seconds, not {type(after).__name__}")
        if not 0 <= after <= LONGEST:
            raise BadInput(f"a delay is from 0 seconds to a year, not {after!r}")
        await self._say(LetterVerdict(self._place, VerdictKind.RETRY, float(after)))

    async def release(self) -> None:
        """Give it back untried: this delivery does not count."""
        await self._say(LetterVerdict(self._place, VerdictKind.UNSEEN))

    async def extend(self) -> None:
        """Start its `ack_timeout` again, for work that takes long."""
        await self._say(LetterVerdict(self._place, VerdictKind.EXTEND))

    async def _say(self, verdict: LetterVerdict) -> None:
        self._settle(verdict)  # even if the task is cancelled, since its work is done
        await trio.lowlevel.checkpoint()

    def __repr__(self) -> str:
        shown = (name for name in self.__struct_fields__ if not name.startswith("_"))
        return f"Letter({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
