"""A session, as a program holds it."""

from collections.abc import Iterable

from ringway.store import tokens
from ringway.store.bucket import Bucket, BucketKind
from ringway.store.client import StoreClient
from ringway.store.entry import Merge
from ringway.store.guarantees import GUARANTEES, SessionVectors, parse_guarantees
from ringway.store.typed import V


class Session:
    """One user's history, which never runs backwards, on whichever peers it is carried on."""

    def __init__(
        self, store: StoreClient, token: str | None, guarantees: Iterable[str] | None
    ) -> None:
        chosen = parse_guarantees(GUARANTEES if guarantees is None else guarantees)
        root = store.trust.chain.root
        self._vectors = (
            SessionVectors(chosen) if token is None else tokens.decode(token, root, chosen)
        )
        self._store = store

    def bucket(
        self,
        name: str,
        *,
        replicas: int | None = None,
        everywhere: bool | None = None,
        consistent: bool | None = None,
        merge: Merge[V] | None = None,
        read: int | None = None,
        write: int | None = None,
        type: type[V] = bytes,  # type: ignore[assignment]
    ) -> Bucket[V]:
        """As `peer.bucket`, with each of its operations a step of this session."""
        kind = BucketKind(replicas, everywhere, consistent)
        return Bucket(self._store, self._vectors, name, kind, merge, read, write, type)

    def token(self) -> str:
        """All that `peer.session` needs to carry on from here. It grants no rights."""
        return tokens.encode(self._vectors, self._store.trust.chain.root)
