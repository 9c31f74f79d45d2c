"""Reading one place round after round, and knowing when no live lease can have been missed."""

import math
from collections.abc import Callable
from typing import Generic

import trio

from ringway.directory import quorum
from ringway.directory.canvass import Canvass, Context, Question, Reply
from ringway.directory.protocol import COPIES, PATIENCE, RENEWAL, SETTLING
from ringway.directory.quorum import Reading
from ringway_overlay.errors import Unavailable
from ringway_overlay.link import Closed

_WIDTHS = (COPIES, 12, 48)  # how many hosts to ask, while they are all newcomers
_LONGEST_WIDENING = SETTLING - 1  # while the narrower reading is still fresh
_RETRY = 0.5


class Rounds(Generic[Reply]):
    def __init__(self, context: Context, place: int, question: Question[Reply]) -> None:
        self.as_of = -math.inf  # when the last round that reached a majority began
        self.complete = False  # whether that round alone must have found every live lease
        self.merging = False  # whether it found that a partition is ending
        self._canvass = Canvass(context, place, question)
        self._router = context.router
        self._wall_time = context.wall_time
        self._as_of_by_wall = -math.inf
        self._began = -math.inf
        self._settled = False
        self._settles_at = math.inf  # even if no reading is complete
        self._last_cut_off = -math.inf

    @property
    def settled(self) -> bool:
        """Whether each live lease has been found, or else will find us before it relies on that."""
        return self._settled and self._is_fresh() and not self._router.cut_off

    async def ask(self) -> list[Reply]:
        """One round's replies, by rank. They are from a majority of the holders, or it raises."""
        self._began = began = trio.current_time()
        began_by_wall = self._wall_time()
        self._settled = self.settled  # once stale, it has to be earned again
        if not self._is_fresh():
            self._settles_at = math.inf
        with trio.CancelScope() as widening:
            for width in _WIDTHS:
                ranked, replies = await self._canvass.ask_first(width)
                standings = {host: reply.standing for host, reply in replies.items()}
                reading = quorum.assess(ranked, standings, all_hosts=len(ranked) < width)
                if reading is not Reading.TOO_NARROW or self._settled:
                    break
                widening.deadline = began + _LONGEST_WIDENING
        if not quorum.has_majority(ranked, standings):
            raise self._canvass.busy or Unavailable("too few of the directory's holders answered")
        self._canvass.busy = None
        if await self._canvass.is_cut_off(replies):
            self._last_cut_off = trio.current_time()
            self._settled, self._settles_at = False, math.inf
            raise Unavailable("the only host in reach has lost contact with all the others")
        # Routing takes a moment to heal, and until then may name the wrong holders.
        self.complete = reading is Reading.COMPLETE and began > self._last_cut_off + SETTLING
        self.merging = quorum.is_merging(standings)
        renewed_by = trio.current_time() + quorum.time_to_renew(ranked, standings)
        self._settles_at = min(self._settles_at, renewed_by)
        self._settled |= self.complete or began > self._settles_at
        self.as_of, self._as_of_by_wall = began, began_by_wall
        return list(replies.values())

    async def pause(self, error: Exception | None) -> None:
        """Until the next round, which comes sooner if it may do better than the last."""
        hurried = isinstance(error, Unavailable) or not (error or self._settled)
        await trio.sleep_until(self._began + (_RETRY if hurried else RENEWAL))

    def _is_fresh(self) -> bool:
        """By both clocks: while a machine is suspended, only the wall clock goes on."""
        age = max(trio.current_time() - self.as_of, self._wall_time() - self._as_of_by_wall)
        return age < SETTLING


async def read_in_full(
    context: Context,
    place: int,
    question: Question[Reply],
    on_doubtful: Callable[[list[Reply]], None] = lambda _: None,
) -> list[Reply]:
    """Replies from enough of a place's holders that every live lease is in one of them."""
    rounds = Rounds(context, place, question)
    setback: Unavailable | None = None
    with trio.move_on_after(PATIENCE):
        while True:
            try:
                replies, setback = await rounds.ask(), None
                if rounds.settled:
                    return replies
                on_doubtful(replies)
            except Closed:
                raise
            except Unavailable as error:
                setback = error
            await rounds.pause(setback)
    raise Unavailable(f"the directory cannot be read in full{f': {setback}' if setback else ''}")
