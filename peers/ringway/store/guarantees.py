"""Terry et al.'s "Session guarantees for weakly consistent replicated data".

For each shard, a session keeps a vector of what it has written and a vector of what it has read.
Each guarantee requires a replica to cover one of those two before it serves a read, or a write.
This module is pure.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, get_args

from ringway.store.generations import FIRST, Generations, parse, reaching
from ringway.store.shard import WHOLE, ShardId, Vector, joined
from ringway.store.shard.vectors import beyond
from ringway_overlay.errors import BadInput

Guarantee = Literal[
    "read_your_writes", "monotonic_reads", "monotonic_writes", "writes_follow_reads"
]
GUARANTEES: tuple[Guarantee, ...] = get_args(Guarantee)


def parse_guarantees(names: Iterable[str]) -> frozenset[str]:
    if not isinstance(names, Iterable):
        raise BadInput(f"guarantees are a list of names, not {type(names).__name__}")
    chosen = [names] if isinstance(names, str) else list(names)
    for name in chosen:
        if not isinstance(name, str) or name.replace("-", "_") not in GUARANTEES:
            raise BadInput(f"{name!r} is no guarantee: there are {', '.join(GUARANTEES)}")
    return frozenset(name.replace("-", "_") for name in chosen)


@dataclass
class SessionVectors:
    """A session's write and read vectors, and the guarantees that it has chosen."""

    guarantees: frozenset[str]
    written: dict[ShardId, Vector] = field(default_factory=dict)
    read: dict[ShardId, Vector] = field(default_factory=dict)
    epochs: dict[ShardId, int] = field(default_factory=dict)  # in which those were last added to
    generations: dict[str, Generations] = field(default_factory=dict)  # past the first, by name
    steps: int = field(default=0, compare=False)  # reads and writes that it has noted

    def __post_init__(self) -> None:
        for shard in self.written | self.read:
            name, generation = parse(shard.bucket)
            self.note_generations(name, reaching(generation, everywhere=shard.number == WHOLE))

    def reset(self) -> None:
        self.written, self.read, self.epochs, self.generations = {}, {}, {}, {}

    def note_generations(self, name: str, heard: Generations) -> None:
        """Forget the session's past in the buckets of a name that have been removed."""
        known = self.generations.get(name, FIRST)
        if heard is FIRST or (latest := known.joined(heard)) == known:
            return
        self.generations[name] = latest
        self._forget(name, lambda generation, everywhere: generation < latest[everywhere])

    def rewind(self, name: str, agreed: int) -> None:
        """Forget the session's past in the later generations of a name, which have been lost."""
        self.generations[name] = self.generations.get(name, FIRST)._replace(agreed=agreed)
        self._forget(name, lambda generation, everywhere: generation > agreed and not everywhere)

    def _forget(self, name: str, is_gone: Callable[[int, bool], bool]) -> None:
        for shard in self.written | self.read | self.epochs:
            owner, generation = parse(shard.bucket)
            if owner == name and is_gone(generation, shard.number == WHOLE):
                for past in (self.written, self.read, self.epochs):
                    past.pop(shard, None)

    def note_epoch(self, shard: ShardId, epoch: int) -> None:
        """A recovery may have lost the session's past in a shard, which is then forgotten."""
        if epoch > (known := self.epochs.get(shard, 0)):
            self.epochs[shard] = epoch
            if known:
                self.written.pop(shard, None)
                self.read.pop(shard, None)

    def before_reading(self, shard: ShardId) -> Vector:
        return self._needs(shard, written="read_your_writes", read="monotonic_reads")

    def before_writing(self, shard: ShardId) -> Vector:
        return self._needs(shard, written="monotonic_writes", read="writes_follow_reads")

    def shards_needed(self, bucket: str, *, writing: bool = False) -> list[ShardId]:
        """The shards under a plain name in which an operation must come after earlier ones."""
        needs = self.before_writing if writing else self.before_reading
        return [s for s in self.written | self.read if parse(s.bucket)[0] == bucket and needs(s)]

    def note_read(self, shard: ShardId, seen: Vector) -> None:
        if seen:
            self.steps += 1
            self.read[shard] = joined(self.read.get(shard, {}), seen)

    def note_write(self, shard: ShardId, vector: Vector, after: Vector) -> None:
        """Record a write. Any replica with it has all that it came `after`, so that is dropped."""
        if vector:
            self.steps += 1
            self.written[shard] = joined(beyond(self.written.get(shard, {}), after), vector)

    def _needs(self, shard: ShardId, *, written: Guarantee, read: Guarantee) -> Vector:
        ours = self.written.get(shard, {}) if written in self.guarantees else {}
        return joined(ours, self.read.get(shard, {})) if read in self.guarantees else ours
