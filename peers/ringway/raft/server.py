"""A host's side of a client's dealings with a group: naming the leader, and leading."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import trio
from msgspec import Raw

from ringway.raft import protocol
from ringway.raft.driver.host import RaftDriver
from ringway.raft.driver.leadership import Leadership, OpenQuestion
from ringway.raft.driver.replica import RunningReplica
from ringway.raft.machine import COMMAND_LIFETIME, ClientCommands, Requester
from ringway.raft.membership.discovery import Discovery
from ringway.raft.protocol import (
    MAX_BATCH,
    MAX_REQUESTS,
    Command,
    Connect,
    FindLeader,
    Question,
    Replies,
    Requests,
    Sighting,
    contacts_in,
    host_of,
)
from ringway.service import HostContext
from ringway_overlay.errors import Error, Malformed, TooLarge, Unavailable
from ringway_overlay.limits import Busy, Quota
from ringway_overlay.link import Remote
from ringway_overlay.link.errors import reason_for
from ringway_overlay.packing import pack, unpack
from ringway_overlay.rpc import Stream
from ringway_overlay.rpc.stream import STARVED_POLL_INTERVAL
from ringway_overlay.tasks import SingleFlight, open_background
from ringway_overlay.world import DiskFailure

R = TypeVar("R", Command, Question)
T = TypeVar("T")

# Checks a request to a group against what only the leader's host knows, such as the revocations.
# It returns the request for the state machine, with any such facts that the machine needs.
Admission = Callable[[Remote, str, Any], Awaitable[Any]]

MAX_TENANT_QUESTIONS = 16_384  # that one tenant has open at a host, waits and watches too

_ELECTION_WAIT = 1.0  # for a new leader, before a member answers that it knows none
_BACKLOG_BYTES = 8 << 20  # of unapplied commands, at which a leader stops reading more
_MOST_BACKLOG_BYTES = 64 << 20  # at which it drops a batch that it was already reading
_COST_PER_BATCH, _COST_PER_REQUEST, _COST_PER_BYTE = 50e-6, 10e-6, 2e-9  # of a tenant's budget
_ROOM_LIFETIME = 1.0  # of a measurement of the disk's free space
_CLIENT_KEY_SIZE = 12


class GroupServer:
    def __init__(self, context: HostContext, driver: RaftDriver, discovery: Discovery) -> None:
        self.context = context
        self.admissions: dict[str, Admission] = {}  # by kind of group
        self.questions = Quota(MAX_TENANT_QUESTIONS, 4 * MAX_TENANT_QUESTIONS)
        self._driver, self._discovery = driver, discovery
        self._room = -math.inf, math.inf  # when it was measured, and the bytes
        self._measuring = SingleFlight[None, None](context.start)
        context.rpc.serve(protocol.LEADER, self._on_find_leader)
        context.rpc.serve_stream(protocol.CONNECT, self._on_connect)

    async def room(self) -> float:
        """It is measured in a task of its own, since work on a stalled disk cannot be cancelled."""

        async def measure() -> None:
            database = self.context.database
            with contextlib.suppress(DiskFailure):  # which the command will meet
                room = await database.run(database.room, sync=False)
                self._room = trio.current_time(), room

        if trio.current_time() > self._room[0] + _ROOM_LIFETIME:
            await self._measuring.join(None, measure)
        return self._room[1]

    async def _on_find_leader(self, caller: Remote, request: FindLeader) -> Sighting:
        name, driver = request.group, self._driver
        driver.machine_of(name).admit(caller.chain, name)
        if not (replica := driver.running.get(name)):
            stopped = driver.stopped.get(name)
            state = f"has a copy that is {stopped.standing.value}" if stopped else ""
            return Sighting(None, [], state and f"host {self.context.me.id.short} {state}")

        def names_a_leader() -> bool:
            leader = self._sighting(replica).leader
            return bool(replica.leadership or (leader and leader.id != request.suspect))

        if request.suspect is not None or not names_a_leader():
            replica.hurry()
        with trio.move_on_after(_ELECTION_WAIT) as waiting:
            while not (names_a_leader() or replica.is_stopped):
                await replica.changed.wait()
        if waiting.cancelled_caught and not replica.core.trusts_leader:
            self._discovery.search(name)  # the others may have moved
        return self._sighting(replica)

    def _sighting(self, replica: RunningReplica) -> Sighting:
        core, me = replica.core, self.context.me
        members = contacts_in(core.log.configuration)
        if replica.leadership:
            return Sighting(me, members)
        if core.leader and core.leader != core.me and core.trusts_leader:
            return Sighting(self._driver.transport.contact_of(host_of(core.leader)), members)
        if trouble := self._driver.disk_trouble:
            return Sighting(None, members, f"the disk of host {me.id.short} has failed ({trouble})")
        voters = core.log.configuration.voters
        missing = [each for each in voters if not core.can_reach(each)]
        if not voters or 2 * len(missing) < len(voters):
            return Sighting(None, members)
        names = (host_of(m).short + " (its copy is lost)" * (m in replica.absent) for m in missing)
        in_reach = f"{len(voters) - len(missing)} of its {len(voters)} voters are in reach"
        return Sighting(None, members, f"only {in_reach}, and not {', '.join(names)}")

    async def _on_connect(self, stream: Stream, request: Connect) -> None:
        """The leader is confirmed first, so that a group with no majority is sent no command."""
        name = request.group
        self._driver.machine_of(name).admit(stream.remote.chain, name)
        await self._discovery.wait_for_later_epochs()
        replica = self._driver.running.get(name)
        if replica and (leadership := replica.leadership) and await leadership.confirm():
            client = hashlib.sha256(bytes(stream.remote.id) + request.client).digest()
            async with open_background() as nursery:
                key = client[:_CLIENT_KEY_SIZE]
                connection = _LeaderConnection(self, replica, leadership, stream, key, nursery)
                nursery.start_soon(connection.serve)
                await leadership.ended.wait()
        raise Unavailable(f"host {self.context.me.id.short} does not lead the group {name}")


class _LeaderConnection:
    """One client's stream. Its requests are checked here, so the log has only valid commands."""

    def __init__(
        self,
        server: GroupServer,
        replica: RunningReplica,
        leadership: Leadership,
        stream: Stream,
        client: bytes,
        nursery: trio.Nursery,
    ) -> None:
        self._server, self._replica, self._leadership = server, replica, leadership
        self._stream, self._client, self._nursery = stream, client, nursery
        self._chain = chain = stream.remote.chain
        self._requester = Requester(stream.remote.id, chain.name, chain.tenant)
        self._questions: dict[int, OpenQuestion] = {}
        self._deferred: list[OpenQuestion] = []  # until the stream has room for their answers
        self._unsettled: set[int] = set()  # commands, whose results the group has to keep
        self._results: list[tuple[int, Raw]] = []
        self._refusals: list[tuple[int, str, str]] = []

    async def serve(self) -> None:
        leadership, budgets = self._leadership, self._server.context.budgets
        leadership.askers[self._client] = self
        try:
            self.flush()
            while True:
                while leadership.backlog > _BACKLOG_BYTES:
                    await leadership.progressed.wait()
                message = await self._stream.receive_bytes(MAX_BATCH)
                requests = unpack(message, Requests)
                count = len(requests.commands) + len(requests.questions)
                cost = _COST_PER_BATCH + count * _COST_PER_REQUEST + len(message) * _COST_PER_BYTE
                await budgets.afford(self._chain.tenant, cost)
                is_limited = self._chain.tenant and requests.commands
                await self._take(requests, await self._server.room() if is_limited else math.inf)
        finally:
            if leadership.askers.get(self._client) is self:
                del leadership.askers[self._client]
            for number in list(self._questions):
                self._close_question(number)

    # For the leadership.

    def reply(self, number: int, result: Raw | None) -> None:
        self._close_question(number)
        if result is None:
            self._refuse(number, Unavailable("the command was first sent too long ago"))
        else:
            self._results.append((number, result))

    def flush(self) -> None:
        leadership = self._leadership
        replies = Replies(leadership.epoch, leadership.clock, self._results, self._refusals)
        self._results, self._refusals = [], []
        with contextlib.suppress(Error):  # which ends the stream's handler too
            self._stream.send_nowait(pack(replies))

    def takes(self, question: OpenQuestion) -> bool:
        if not self._deferred and self._has_room:
            return True
        if not self._deferred:
            self._nursery.start_soon(self._ask_once_there_is_room)
        self._deferred.append(question)
        return False

    @property
    def _has_room(self) -> bool:
        return self._stream.drained and self._stream.may_send(MAX_BATCH)

    async def _ask_once_there_is_room(self) -> None:
        await self._stream.wait_until_drained()
        while not self._has_room:  # noqa: ASYNC110 - a tenant's share signals nobody
            await trio.sleep(STARVED_POLL_INTERVAL)
        deferred, self._deferred = self._deferred, []
        self._leadership.ask_again(deferred)

    async def _take(self, requests: Requests, room: float) -> None:
        leadership = self._leadership
        if leadership.backlog > _MOST_BACKLOG_BYTES:
            raise Busy("the peer is busy: the group is behind with its commands")
        self._unsettled = {number for number in self._unsettled if number >= requests.settled}
        self._unsettled.update(each.number for each in requests.commands)
        if len(self._unsettled) > MAX_REQUESTS:
            raise Malformed(f"a client has at most {MAX_REQUESTS:,} commands unsettled")
        for number in requests.withdrawn:
            self._close_question(number)
        check_command = functools.partial(self._check_command, room)
        if commands := await self._admitted(requests.commands, check_command):
            size = sum(len(each.body) for each in commands)
            sent = ClientCommands(self._client, self._requester, requests.settled, commands)
            leadership.submit(sent, size)
        if questions := await self._admitted(requests.questions, self._open):
            leadership.ask(questions)
        if self._refusals:
            self.flush()

    async def _admitted(self, requests: list[R], admit: Callable[[R], Awaitable[T]]) -> list[T]:
        admitted = []
        for request in requests:
            try:
                admitted.append(await admit(request))
            except Error as error:
                self._refuse(request.number, error)
        return admitted

    async def _checked(self, body: Raw, kind: Any) -> Any:
        machine, name = self._replica.machine, self._replica.name
        machine.check(self._chain, name, request := unpack(body, kind))
        admission = self._server.admissions.get(machine.kind)
        return await admission(self._stream.remote, name, request) if admission else request

    async def _check_command(self, room: float, command: Command) -> Command:
        """The log gets what was checked, and not the client's bytes: those may have more."""
        machine, name = self._replica.machine, self._replica.name
        body = await self._checked(command.body, machine.command_type)
        if command.stamp > self._leadership.clock + COMMAND_LIFETIME:
            raise Malformed("the command is stamped with a time that is far ahead")
        size = self._replica.data.size + self._leadership.backlog + len(command.body)
        # With no room at all the write is left to fail, since that is what makes a leader yield.
        if 0 < room < size and machine.needs_room(body):
            raise TooLarge(
                f"the {name.partition(' ')[0].replace('/', ' ', 1)} would take {size:,} bytes on "
                f"a host that has only {room:,} more: delete from it, or give the host more room"
            )
        return Command(command.number, command.stamp, Raw(pack(body)))

    async def _open(self, question: Question) -> OpenQuestion:
        tenant = self._chain.tenant
        body = await self._checked(question.body, self._replica.machine.question_type)
        if question.number in self._questions:
            raise Malformed("two questions have one number")
        if tenant and not self._server.questions.allows(tenant, 1):
            raise TooLarge(
                f"a ticket's clients have at most {MAX_TENANT_QUESTIONS:,} reads, waits and "
                "watches open at a host"
            )
        self._server.questions.add(tenant, bool(tenant))
        opened = self._questions[question.number] = OpenQuestion(self, question.number, body)
        return opened

    def _close_question(self, number: int) -> None:
        if question := self._questions.pop(number, None):
            self._server.questions.add(self._chain.tenant, -bool(self._chain.tenant))
            self._leadership.withdraw(question)

    def _refuse(self, number: int, error: Error) -> None:
        self._refusals.append((number, reason_for(error), str(error)))
