"""A subscription's events, shown to the program's threads as they arrive.

They also stay in the inbox, unread, until the program has taken them. So its bound, the publisher's
patience and `wait="delivered"` all go by what the program has done, and not by what it could see.
"""

from ringway.bridge.bell import Bell
from ringway.bridge.engine import Engine
from ringway.bridge.steps import Latch, Steps
from ringway.bridge.tray import Tray
from ringway.pubsub import Event, Subscription
from ringway.pubsub.subscription import Ended, inbox_of
from ringway_overlay.errors import Error, afresh


class Tap(Tray[Event]):
    def __init__(self, engine: Engine, subscription: Subscription) -> None:
        super().__init__(engine)
        self._subscription = subscription
        self._shown = 0  # items, ever
        self._error: Error | None = None
        self._arrived = Latch()
        self._on_taken: Bell = Bell(engine, self._update)

    def refill(self, most: int | None = None, *, iterating: bool = False) -> Steps[None]:
        self._engine.require_usable()
        inbox_of(self._subscription)
        # In the reverse of the order in which `_update` writes them, so that no news is overlooked.
        arrived, error = self._arrived, self._error
        if self._items:
            return
        if iterating and isinstance(error, Ended):
            raise StopAsyncIteration
        if error:
            raise afresh(error)
        yield arrived

    def connect(self) -> None:
        """On the peer's thread, once the subscription has been entered, or has failed to be."""
        inbox_of(self._subscription).on_change = self._update
        self._update()

    def _update(self) -> None:
        inbox = inbox_of(self._subscription)
        news = inbox.peek(self._shown)
        self._add(news)
        self._shown += len(news)
        if inbox.is_awaited:  # or else the count can wait for the next arrival
            self._on_taken.arm()
        inbox.take_until(self._shown - len(self._items))
        self._error = inbox.error
        if news or inbox.error:
            arrived, self._arrived = self._arrived, Latch()
            arrived.set()
