"""Which hosts a publisher may use as relays, and where in its tree each may be used.

A host is eligible while any recipient names it, either as itself or as the host that it is attached
to. Exactly one recipient carries each eligible host down the tree, in `Recipient.host`, so the host
relays in only one place. When that carrier leaves, another recipient takes over, and the tree keeps
its shape.
"""

import itertools
from collections import Counter
from collections.abc import Iterable

from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.tree import RelayTree
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact


class RelayHosts:
    """Counts the recipients that name each host, and assigns each host a carrier."""

    def __init__(self, tree: RelayTree) -> None:
        self._tree = tree
        self._named: dict[Recipient, Contact] = {}
        self._counts: Counter[Contact] = Counter()
        self._carriers: dict[Id, Recipient] = {}

    def name(self, recipient: Recipient, host: Contact | None) -> None:
        if self._named.get(recipient) != host:
            self._unname(recipient)
            if host:
                self._named[recipient] = host
                self._counts[host] += 1
        if host and host.id not in self._carriers:
            self._assign(host, [recipient])

    def forget(self, recipient: Recipient, siblings: Iterable[Recipient]) -> None:
        """The recipient has left the tree. Its host preferably passes to one of its siblings."""
        if carried := recipient.host:
            del self._carriers[carried.id]
            recipient.host = None
        self._unname(recipient)
        if carried and carried in self._counts:
            self._assign(carried, sorted(siblings, key=lambda r: self._named.get(r) != carried))

    def _unname(self, recipient: Recipient) -> None:
        if host := self._named.pop(recipient, None):
            self._counts[host] -= 1
            if not self._counts[host]:
                del self._counts[host]
                if (carrier := self._carriers.get(host.id)) and carrier.host == host:
                    self._tree.set_host(self._carriers.pop(host.id), None)

    def _assign(self, host: Contact, preferred: Iterable[Recipient]) -> None:
        recipients = itertools.chain(preferred, self._named)
        if carrier := next((recipient for recipient in recipients if not recipient.host), None):
            self._carriers[host.id] = carrier
            self._tree.set_host(carrier, host)
