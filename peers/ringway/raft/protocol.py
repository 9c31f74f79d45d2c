"""What hosts say about their Raft groups, and what any peer asks of a group's leader.

The streams carry MessagePack after their first request, since every command pays for them.
"""

import enum
from dataclasses import dataclass
from types import NoneType
from typing import Annotated, Any, cast

from msgspec import Meta, Raw

from ringway.raft.core.messages import (
    Configuration,
    InstallSnapshot,
    MemberId,
    Natural,
    RaftMessage,
)
from ringway_overlay.access import HOST, MEMBER
from ringway_overlay.codec import Message
from ringway_overlay.identity import KEY_SIZE, Id
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Method, StreamMethod

SERIAL_SIZE = 8  # random bytes that follow the host's id in a member's
MAX_REQUESTS = 1024  # in one batch, and commands that one client has unanswered
MAX_BATCH = 5 << 20  # bytes of a client's batch, which has room for the largest command
RESULTS_FULL = "results-full"  # the reason in a refusal, after which a command may be made anew

GroupName = Annotated[str, Meta(max_length=300)]  # the state machine's kind, or `kind/name`
Millis = Natural  # on a group's own clock
Position = tuple[Natural, Natural]  # the term and the index of a log's last entry


def host_of(member: MemberId) -> Id:
    return Id.from_bytes(member[:KEY_SIZE])


def contacts_in(configuration: Configuration) -> list[Contact]:
    pairs = zip(configuration.members, configuration.addresses, strict=True)
    return [Contact(host_of(member), addresses) for member, addresses in pairs]


def configuration_of(voters: dict[MemberId, Contact]) -> Configuration:
    return Configuration(tuple(voters), (), tuple(host.addresses for host in voters.values()))


class GroupSpec(Message, frozen=True):
    name: GroupName
    voters: Annotated[int, Meta(ge=1, le=15)]  # in a network that is large enough


class Epoch(Message, frozen=True):
    """One unbroken history of a group. Members of different epochs exchange no Raft message."""

    number: Natural
    id: bytes  # random, so that two histories which got the same number are told apart
    # The log that it began from. None if an operator began it, giving up any longer log.
    forked_at: Position | None = (0, 0)

    def includes(self, position: Position) -> bool:
        """Whether a replica of an earlier epoch can be dropped with no loss that nobody chose."""
        return self.forked_at is None or position <= self.forked_at


# Between members.


class Absent(Message, frozen=True, tag=7):
    """No such member runs on this host. The envelope has the latest epoch that the host knows."""


class Hello(Message, frozen=True, tag=8):
    """A member with no leader shows itself, in case it was removed while it was away."""


class Removed(Message, frozen=True, tag=9):
    """The configuration as of a committed entry does not list the receiver."""

    index: Natural


class Leaving(Message, frozen=True, tag=10):
    """To the leader, from a member whose host is about to stop."""


class MayLeave(Message, frozen=True, tag=11):
    """The leader has done what it can to keep a majority without the receiver."""


MemberMessage = RaftMessage | Absent | Hello | Removed | Leaving | MayLeave


class Envelope(Message, frozen=True, gc=False):
    group: GroupName
    epoch: Epoch
    sender: bytes  # the members' serials. The link says which hosts they are on
    receiver: bytes
    message: MemberMessage


class SnapshotOffer(Message, frozen=True):
    group: GroupName
    epoch: Epoch
    sender: MemberId
    receiver: MemberId


class SnapshotPage(Message, frozen=True):
    rows: list[tuple[bytes, bytes | None]]  # None deletes a row that an earlier page had
    end: InstallSnapshot | None = None


CHANNEL = StreamMethod(
    "raft.channel", NoneType, right=HOST, sent=(list[Envelope],), returned=(list[Envelope],)
)
SNAPSHOT = StreamMethod("raft.snapshot", SnapshotOffer, right=HOST, sent=(SnapshotPage,))


# Between hosts, about which of them have a replica.


class Standing(enum.Enum):
    SOUND = "sound"  # only such a replica runs
    RESTORED = "restored"  # its disk is a copy, so it may have forgotten what it promised
    DAMAGED = "damaged"
    STOPPED = "stopped"  # for another epoch


class ReplicaReport(Message, frozen=True):
    group: GroupSpec
    epoch: Epoch
    latest_epoch: Epoch  # another, if the replica has stopped for it
    member: MemberId
    standing: Standing
    position: Position
    applied: Natural
    size: Natural  # bytes
    configuration: Configuration
    is_leader: bool


class HostReport(Message, frozen=True):
    host: Contact
    epoch: Natural  # the highest number that it has heard of, in any group
    replicas: list[ReplicaReport]
    disk_trouble: str | None = None
    awaited: list[Id] | None = None  # the hosts that an upgrade waits for, while one is under way


class Invitation(Message, frozen=True):
    """Asks a host for an empty replica, in place of any that the group no longer lists."""

    group: GroupSpec
    epoch: Epoch
    commit: Natural = 0  # the leader's. It is 0 for a group that is yet to be founded


class Founding(Message, frozen=True):
    group: GroupName
    founders: Configuration


class NewEpoch(Message, frozen=True):
    group: GroupSpec
    epoch: Epoch


class GroupSearch(Message, frozen=True):
    """Broadcast. Each host that has such a replica reports it to the searcher."""

    searcher: Contact
    group: GroupName | None  # None for every group that is past its first epoch


def _between_hosts(name: str, request: Any, reply: Any) -> Method[Any, Any]:
    return Method(name, request, reply, right=HOST, idempotent=True, limit=8 << 20)


UPTIME: Method[None, float] = _between_hosts("raft.uptime", NoneType, float)
INVITE: Method[Invitation, ReplicaReport] = _between_hosts("raft.invite", Invitation, ReplicaReport)
FOUND: Method[Founding, bool] = _between_hosts("raft.found", Founding, bool)
REPORT: Method[str | None, HostReport] = _between_hosts("raft.report", str | None, HostReport)
SIGHTED: Method[HostReport, None] = _between_hosts("raft.sighted", HostReport, NoneType)
NOTE_EPOCH: Method[int, None] = _between_hosts("raft.epoch", Natural, NoneType)
FREEZE: Method[NewEpoch, HostReport] = _between_hosts("raft.freeze", NewEpoch, HostReport)
RESTART: Method[NewEpoch, None] = _between_hosts("raft.restart", NewEpoch, NoneType)


# Between any peer and a group.


class Locate(Message, frozen=True):
    group: GroupName
    again: bool = False  # the members that the caller knows were of no use


class FindLeader(Message, frozen=True):
    group: GroupName
    suspect: Id | None = None  # a leader that is slow to answer the caller


class Sighting(Message, frozen=True):
    """What one member knows. A host with no running replica names no members."""

    leader: Contact | None
    members: list[Contact]
    trouble: str = ""  # why there is no leader


class Connect(Message, frozen=True):
    group: GroupName
    client: Annotated[bytes, Meta(max_length=SERIAL_SIZE)]  # new each time a peer starts


class Command(Message, frozen=True, gc=False):
    number: Natural
    stamp: Millis  # when it was first sent
    body: Raw


class Question(Message, frozen=True, gc=False):
    number: Natural
    body: Raw


class Requests(Message, frozen=True):
    settled: Natural  # the client will send no command with a lower number again
    commands: Annotated[list[Command], Meta(max_length=MAX_REQUESTS)]
    questions: Annotated[list[Question], Meta(max_length=MAX_REQUESTS)]
    withdrawn: Annotated[list[Natural], Meta(max_length=MAX_REQUESTS)]  # questions


class Replies(Message, frozen=True):
    """The first, which is empty, says that a majority has just confirmed the leader."""

    epoch: Natural
    clock: Millis
    results: list[tuple[Natural, Raw]]
    refusals: list[tuple[Natural, str, str]]  # each with its kind of error, and the text


LOCATE = Method("raft.locate", Locate, cast(Any, list[Contact]), right=MEMBER, idempotent=True)
LEADER = Method("raft.leader", FindLeader, Sighting, right=MEMBER, idempotent=True, vital=True)
CONNECT = StreamMethod("raft.connect", Connect, right=MEMBER, sent=(Requests,), returned=(Replies,))


@dataclass(frozen=True)
class Remedy:
    """How an error tells its reader to bring hosts back. A swarm has a command for that."""

    start: str = "start the hosts that are down"

    def __str__(self) -> str:
        return f"{self.start}, or if they are gone for good, run `ringway recover`"
