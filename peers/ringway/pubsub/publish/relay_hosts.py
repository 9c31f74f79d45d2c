"""Which hosts a publisher may use as relays, and where in its tree each may be used.

A host is eligible while any member names it: as itself, or as the host that it is a client of.
Exactly one member carries it down the tree, so it relays in one place. Another inherits it when
that one goes, and the tree keeps its shape.
"""

import itertools
from collections import Counter
from collections.abc import Iterable

from ringway.pubsub.fanout.recipient import Recipient
from ringway.pubsub.fanout.tree import RelayTree
from ringway_overlay.identity import Id
from ringway_overlay.link import Contact


class RelayHosts:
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
        """The member has left the tree. Its heir is preferably one that shared its branch."""
        if carried := recipient.host:
            del self._carriers[carried.id]
            recipient.host = None
        self._unname(recipient)
        if carried and carried in self._counts:
            self._assign(carried, sorted(siblings, key=lambda m: self._named.get(m) != carried))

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
