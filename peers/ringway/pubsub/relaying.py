"""All the relaying that one host does."""

from ringway.pubsub.outlet import Node, Sender
from ringway.pubsub.protocol import BRANCH, Origin, Recruit
from ringway.pubsub.relay import Relay
from ringway.pubsub.table import Table
from ringway.pubsub.toll import Toll
from ringway_overlay.errors import TooLarge
from ringway_overlay.identity import Id
from ringway_overlay.link import Busy, Quota, Stream

MAX_RELAYS = 1024  # for hosts
MAX_PER_TENANT = 512
MAX_PENDING = 128 << 20  # bytes of one tenant's events that are not acknowledged


class Relaying:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._relays: dict[Relay, None] = {}
        self._upstreams: dict[Id, Stream] = {}  # by publisher
        self._for_clients = Quota(MAX_PER_TENANT, 4 * MAX_PER_TENANT)
        self._pending = Quota(MAX_PENDING, 4 * MAX_PENDING)
        self._received_before = 0  # by relays that have ended
        sender.calls.serve_stream(BRANCH, self._on_recruit)

    @property
    def events_received(self) -> int:
        return self._received_before + sum(relay.received for relay in self._relays)

    @property
    def tables(self) -> list[Table]:
        return [relay.table for relay in self._relays]

    def table_for(self, publisher: Id) -> Table | None:
        return next((r.table for r in reversed(self._relays) if r.origin.id == publisher), None)

    def close(self) -> None:
        """Have every sender find another relay now."""
        self._sender.calls.withdraw(BRANCH)
        for upstream in list(self._upstreams.values()):
            upstream.interrupt()

    async def _on_recruit(self, stream: Stream, request: Recruit) -> None:
        origin = Origin.of(stream.remote, request.origin)
        tenant = request.tenant if request.origin else stream.remote.chain.tenant
        if former := self._upstreams.get(origin.id):  # a host has one place in a publisher's tree
            former.interrupt()
        elif tenant and not self._for_clients.allows(tenant, 1):
            raise Busy("a host relays for no more of this ticket's publishers")
        elif not tenant and len(self._relays) - self._for_clients.used >= MAX_RELAYS:
            raise TooLarge(f"a host relays for at most {MAX_RELAYS:,} other hosts")
        toll = Toll(self._sender, tenant, self._pending) if tenant else None
        relay = Relay(Node(self._sender, origin, tenant), origin, stream, toll)
        self._relays[relay], self._upstreams[origin.id] = None, stream
        try:
            with self._for_clients.counting(tenant):
                await relay.run()
        finally:
            del self._relays[relay]
            if self._upstreams.get(origin.id) is stream:
                del self._upstreams[origin.id]
            self._received_before += relay.received
