"""The failure detector: deciding that a host is gone.

An overdue acknowledgement only raises a suspicion. The suspect is pinged, then pinged through other
hosts (witnesses) as in SWIM (Das, Gupta and Motivala), and is declared dead only if nobody gets an
answer. So neither a lost packet nor one bad path evicts a live host.
"""

import contextlib
import functools
import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import trio

from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact, Left, NotServed, OnOverdue, Unreachable
from ringway_overlay.routing.geometry import Reply, Request
from ringway_overlay.routing.messages import PROBE
from ringway_overlay.rpc import Endpoint, Method
from ringway_overlay.tasks import ExpiringSet, open_background

# Each stage lasts this many acknowledgement timeouts, and at least this many seconds.
_DIRECT_PROBE = (2, 0.5)
_INDIRECT_PROBE = (4, 1.0)
_WITNESSES = 2  # hosts that are asked to ping a suspect
_SOCKET_DRAIN_TIME = 0.05  # if our own process stalled, the answer is waiting in its socket
_RECENTLY_HEARD_WINDOW = 2.0  # a packet this recent may be newer than another host's verdict
_VOUCH_LIFETIME = 5.0  # for which a witness's success counts

TOMBSTONE_LIFETIME = 20.0  # for which referrals to a dead host are ignored


class Liveness:
    """Makes a host's calls to other hosts, and probes each host that is slow to answer.

    A verdict is seconded if some witness got our request, which shows that we are not the host that
    is cut off.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        nursery: trio.Nursery,
        known: Callable[[], Iterable[Contact]],
        on_gone: Callable[[Contact, bool], None],
        on_verdict: Callable[[Id, bool], None],
    ) -> None:
        self._endpoint = endpoint
        self._nursery = nursery
        self._known = known  # the routing table
        self._awaited: Counter[Id] = Counter()  # calls under way
        self._on_gone = on_gone  # with whether it said goodbye
        self._on_verdict = on_verdict  # before a silent host is buried, with whether it is seconded
        self._suspects: dict[Id, trio.Event] = {}
        self._tombstones = ExpiringSet[Id](TOMBSTONE_LIFETIME)
        self._vouched = ExpiringSet[Id](_VOUCH_LIFETIME)  # only a witness could reach them

    async def ask(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        """A call of the overlay's own, which any live host must serve."""
        try:
            return await self.call(to, method, request, on_overdue)
        except (Left, NotServed, Denied) as error:
            self.bury(to, left=isinstance(error, Left))
            raise Unreachable(str(error)) from None
        except Unreachable:
            if not self.is_dead(to.id):
                with self._awaiting(to.id):
                    await self.suspect(to).wait()
            if self.is_dead(to.id):
                raise
            raise Unavailable(f"host {to} is alive, but out of our reach") from None

    async def call(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        """A call that fails as soon as its target is found to be dead."""

        def overdue() -> None:
            self.suspect(to)
            if on_overdue:
                on_overdue()

        with self._awaiting(to.id):
            return await self._endpoint.rpc.call(to, method, request, overdue)

    @contextlib.contextmanager
    def _awaiting(self, host: Id) -> Iterator[None]:
        self._awaited[host] += 1
        try:
            yield
        finally:
            self._awaited[host] -= 1
            if not self._awaited[host]:
                del self._awaited[host]

    def suspect(self, host: Contact) -> trio.Event:
        """Have a host probed. The event is set once there is a verdict."""
        if host.id not in self._suspects:
            self._suspects[host.id] = trio.Event()
            self._nursery.start_soon(self._examine, host)
        return self._suspects[host.id]

    def mourn(self, host: Contact) -> None:
        """Accept another host's verdict, unless we may have heard the suspect since then."""
        if self._endpoint.last_heard(host.id) > trio.current_time() - _RECENTLY_HEARD_WINDOW:
            self.suspect(host)
        else:
            self._on_verdict(host.id, True)
            self._condemn(host)

    def bury(self, host: Contact, *, left: bool) -> None:
        if not self.is_dead(host.id):
            self._tombstones.add(host.id)
        self._on_gone(host, left)

    def revive(self, host: Id) -> None:
        self._tombstones.discard(host)
        self._vouched.discard(host)

    def is_out_of_reach(self, host: Id) -> bool:
        """Whether a witness reaches a host that does not answer us."""
        return host in self._vouched

    def is_dead(self, host: Id) -> bool:
        return host in self._tombstones

    async def witness(self, suspect: Contact) -> bool:
        """Whether we can reach a host that another suspects."""
        if not self.is_dead(suspect.id):
            with trio.move_on_after(self._span(suspect, _INDIRECT_PROBE)):
                return await self._answers(suspect)
        return False

    async def _examine(self, suspect: Contact) -> None:
        try:
            if await self._is_gone(suspect):
                self._condemn(suspect)
        finally:
            self._suspects.pop(suspect.id).set()

    def _condemn(self, host: Contact) -> None:
        self.bury(host, left=False)
        self._endpoint.drop(host.id, Unreachable(f"host {host} does not answer"))

    async def _is_gone(self, suspect: Contact) -> bool:
        async def ping() -> None:
            if await self._answers(suspect):
                nursery.cancel_scope.cancel()

        async def ping_through(witness: Contact) -> None:
            reached.add(witness.id)
            on_overdue = functools.partial(reached.discard, witness.id)
            try:
                if await self._endpoint.rpc.call(witness, PROBE, suspect, on_overdue):
                    self._vouched.add(suspect.id)
                    nursery.cancel_scope.cancel()
            except Error:
                reached.discard(witness.id)

        reached: set[Id] = set()  # witnesses that got our request: their "no" may come too late
        async with open_background() as nursery:
            nursery.start_soon(ping)
            await trio.sleep(self._span(suspect, _DIRECT_PROBE))
            known = {host.id: host for host in self._known()}
            if suspect.id not in known and suspect.id not in self._awaited:
                return False  # a stranger whom some lookup tried, and no longer needs
            for witness in self._choose_witnesses(known.values()):
                nursery.start_soon(ping_through, witness)
            await trio.sleep(self._span(suspect, _INDIRECT_PROBE))
            await trio.sleep(_SOCKET_DRAIN_TIME)
            self._on_verdict(suspect.id, bool(reached))
            return True
        return False

    async def _answers(self, host: Contact) -> bool:
        try:
            await self._endpoint.ping(host)
        except Error:
            return False
        return True

    def _choose_witnesses(self, hosts: Iterable[Contact]) -> list[Contact]:
        trusted = (host for host in hosts if host.id not in self._suspects)
        return heapq.nlargest(_WITNESSES, trusted, key=lambda c: self._endpoint.last_heard(c.id))

    def _span(self, host: Contact, stage: tuple[int, float]) -> float:
        return max(stage[0] * self._endpoint.timeout(host.id), stage[1])
