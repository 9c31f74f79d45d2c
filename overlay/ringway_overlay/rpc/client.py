"""Making calls and opening streams, and registering the handlers that serve them."""

from collections.abc import Awaitable, Callable

import trio

from ringway_overlay.identity import Id
from ringway_overlay.limits.cpu_budget import CpuBudgets
from ringway_overlay.link.contact import Contact, Remote
from ringway_overlay.link.endpoint import LinkEndpoint
from ringway_overlay.link.link import OnOverdue
from ringway_overlay.rpc.call import Call
from ringway_overlay.rpc.methods import AnyMethod, Method, Reply, Request, StreamMethod
from ringway_overlay.rpc.opening import StreamOpener, encode_request
from ringway_overlay.rpc.server import RpcServer
from ringway_overlay.rpc.stream import Stream
from ringway_overlay.tasks import Future


class Rpc:
    """What a service uses to call other peers, and to serve their calls."""

    def __init__(self, links: LinkEndpoint, server: RpcServer, nursery: trio.Nursery) -> None:
        self.on_left = links.on_left  # told of each peer that closes for good
        self.budgets = CpuBudgets(links.accounts)
        self._links = links
        self._served = server.served
        self._opener = StreamOpener(links, server.coalescer, nursery)

    @property
    def methods(self) -> list[AnyMethod]:
        return [method for method, _ in self._served.values()]

    def is_linked(self, peer: Id) -> bool:
        return self._links.is_linked(peer)

    def is_current(self, stream: Stream) -> bool:
        """Whether a stream works, and is on the link that a new stream to its peer would take."""
        return not stream.error and stream.is_on(self._links.newest_to(stream.remote.id))

    def serve(
        self,
        method: Method[Request, Reply],
        handler: Callable[[Remote, Request], Reply | Future[Reply] | Awaitable[Reply]],
    ) -> None:
        """A handler gives its reply, or a `Future` of it, and so costs no task; or it is `async`.

        Only an `async` handler is cancelled with its call.
        """
        self._served[method.name.encode()] = method, handler

    def serve_stream(
        self, method: StreamMethod[Request], handler: Callable[[Stream, Request], Awaitable[None]]
    ) -> None:
        self._served[method.name.encode()] = method, handler

    def withdraw(self, method: AnyMethod) -> None:
        del self._served[method.name.encode()]

    def start(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Call[Reply]:
        """As `call`, but it does not wait. So several peers can be asked with one task, or none."""
        return Call(self._opener, to, method, encode_request(method, request), on_overdue)

    async def call(
        self,
        to: Contact,
        method: Method[Request, Reply],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Reply:
        """If the peer is busy, back off and call again. `Busy` is raised only after a while."""
        await trio.lowlevel.checkpoint_if_cancelled()
        call = self.start(to, method, request, on_overdue)
        try:
            return await call.wait()
        finally:
            call.cancel()

    async def open_stream(
        self,
        to: Contact,
        method: StreamMethod[Request],
        request: Request,
        on_overdue: OnOverdue | None = None,
    ) -> Stream:
        encoded = encode_request(method, request)
        link = await self._opener.connect(to, method, on_overdue)
        stream = self._opener.open(link, method, encoded)
        if on_overdue:
            stream.watch(on_overdue)
        return stream
