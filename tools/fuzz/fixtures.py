"""One network and its keys, the same in every run, so that an input that fails can be replayed."""

from collections.abc import Sequence

from ringway_overlay.access import CLIENT, HOST, Credentials, Network
from ringway_overlay.identity import KEY_SIZE, Identity

KEYS = [Identity(bytes([n]) * KEY_SIZE) for n in range(6)]
NETWORK = Network(KEYS[0].key, "fuzz", "kademlia", {"k": 20, "routing": "iterative"})
ROOT = Credentials.of_root(NETWORK, KEYS[0])
NEXT_CENTURY = 4_102_444_800


def delegate(
    issuer: Credentials, to: Identity, rights: Sequence[str], expires: int | None = None
) -> Credentials:
    return Credentials.redeem(issuer.invite(to.key, rights, name="name", expires=expires), to)


A_HOST = delegate(ROOT, KEYS[1], [HOST])
ANOTHER_HOST = delegate(A_HOST, KEYS[2], [HOST])
A_CLIENT = delegate(A_HOST, KEYS[3], [CLIENT], NEXT_CENTURY)
A_GUEST = delegate(A_CLIENT, KEYS[4], ["pub:t.>", "sub:t.* where n > 1", "read:t/", "write:t/t"])
