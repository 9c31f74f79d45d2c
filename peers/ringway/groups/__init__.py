"""Process groups: agreed views, and multicast with virtual synchrony.

handle      what a program holds
service     a peer's memberships, and joining
membership  one member's tasks: it drives the core, and keeps in touch with the hosts
recorder    the states that a member keeps for newcomers and for snapshots
inbox       what a member has delivered and its program has yet to receive
channels    the streams between members, and their failure detector
machine     the rosters, on every replica of the Raft group `views`
protocol    what members ask of the hosts and of each other
core        the protocol's decisions, with no I/O
"""

from ringway.groups.core.messages import Order
from ringway.groups.declaration import GROUPS_SERVICE
from ringway.groups.handle import Group, GroupMember, GroupSnapshot, list_members
from ringway.groups.inbox import Message, View
from ringway.groups.membership import Excluded
from ringway.groups.protocol import GROUP, ORDERS, key_of
from ringway.groups.service import GroupStatistics

__all__ = [
    "GROUP",
    "GROUPS_SERVICE",
    "ORDERS",
    "Excluded",
    "Group",
    "GroupMember",
    "GroupSnapshot",
    "GroupStatistics",
    "Message",
    "Order",
    "View",
    "key_of",
    "list_members",
]
