"""A peer's serving: it keeps each service's lease, and hands it the visits that name it."""

import logging
from dataclasses import dataclass, field

import trio

from ringway.calls.desk import Desk
from ringway.calls.lines import Lines
from ringway.calls.protocol import CALL, SERVE, SERVERS, VISIT, Declined, Knock
from ringway.content import check_name
from ringway.directory import Directory, Lease, places_for
from ringway.permissions import Permission
from ringway_overlay import codec
from ringway_overlay.access import Trust
from ringway_overlay.errors import Denied, Error, Unavailable
from ringway_overlay.link import Calls, Closed, Stream

_log = logging.getLogger("ringway")


@dataclass
class Post:
    """A service, for as long as it takes new calls."""

    desk: Desk
    lease: Lease
    error: Error | None = None  # that ended it, unless its program did
    ended: trio.Event = field(default_factory=trio.Event)
    unwatched: bool = False  # its program would not learn of that error


class Services:
    def __init__(self, calls: Calls, directory: Directory, trust: Trust) -> None:
        self._budgets = calls.budgets
        self._directory = directory
        self._trust = trust
        self._posts: dict[int, Post] = {}  # by the number of the lease
        self._lines = Lines()
        calls.serve_stream(VISIT, self._on_visit)
        trust.on_change.append(self._on_trust_change)

    async def open(self, desk: Desk) -> Post:
        """Return once any caller can find it."""

        def on_round() -> None:
            if refusal := lease.refusal:
                self.end(post, refusal)

        self._require_right(name := desk.name)
        lease = self._directory.lease(SERVERS, places_for(name), codec.encode(name), on_round)
        post = self._posts[lease.number] = Post(desk, lease)
        try:
            await lease.wait_until_stored()
        except BaseException as error:
            self.end(post)
            desk.cancel_all()
            if isinstance(error, Closed):
                self._require_right(name)  # which is what closed it, if it is lost
            raise
        post.unwatched = True
        return post

    def end(self, post: Post, error: Error | None = None) -> None:
        if self._posts.pop(post.lease.number, None):
            post.lease.close()
            post.desk.turn_queue_away()
            post.error = error
            post.ended.set()
            if error and post.unwatched and not isinstance(error, Closed):
                _log.warning("%s is no longer served: %s", post.desk.name, error)

    def close(self) -> None:
        for post in list(self._posts.values()):
            self.end(post, Closed())

    async def _on_visit(self, stream: Stream, knock: Knock) -> None:
        check_name(knock.name)
        Permission.shown(stream.remote.chain, CALL, self._budgets).require_name(knock.name)
        if knock.resume is not None:
            if not (line := self._lines.find(stream.remote, knock.name, knock.resume)):
                raise Unavailable("it no longer has the call")
            await line.resume(stream)
        elif (post := self._posts.get(knock.service)) and post.desk.name == knock.name:
            await post.desk.attend(stream, self._lines)
        else:
            stream.send_nowait(codec.encode(Declined()))

    def _require_right(self, name: str) -> None:
        Permission.of(self._trust.require(), SERVE).require_name(name)

    def _on_trust_change(self) -> None:
        for post in list(self._posts.values()):
            try:
                self._require_right(post.desk.name)
            except Denied as denial:
                self.end(post, denial)
