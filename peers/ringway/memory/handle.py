"""A shared memory, as a program holds it.

Reads are always local. The models differ only in how a write is passed on:

    sequential  In total order, and the writer waits for its turn (Attiya and Welch, "fast reads").
    causal      In causal order (Ahamad et al.).
    pram        In FIFO order (Lipton and Sandberg).
    release     With the member's next release of any lock (Gharachorloo et al.).
    entry       With its next release of a lock that guards the write (Bershad et al.).

The models that order writes totally use a safe group. Otherwise a member that is cut off could read
its own write, which the members that go on without it never see.
"""

import contextlib
import inspect
import itertools
import math
from collections.abc import Callable
from types import TracebackType
from typing import Any, Literal, Self, get_args

import trio

from ringway.groups import Group, Order, View, key_of
from ringway.groups.handle import encode_message
from ringway.groups.protocol import MAX_STATE, MAX_VALUE, decode_value, encode_value
from ringway.groups.service import BRIEF_TIMEOUT, Groups
from ringway.memory.replica import Claim, Image, Replica, Update, WriteBuffer, weight_of
from ringway.service import is_ordinary
from ringway_overlay.errors import BadInput, Error, Malformed, TooLarge, afresh
from ringway_overlay.packing import pack, unpack
from ringway_overlay.tasks import EndpointClosed, Signal

Model = Literal["sequential", "causal", "pram", "release", "entry"]
MODELS: tuple[Model, ...] = get_args(Model)

MAX_KEY = 1024  # bytes
MAX_WORD = MAX_VALUE // 2  # bytes of one value
MAX_WEIGHT = MAX_STATE // 2  # of a memory. The rest is room for writers that race past the limit
MAX_CLAIMS = 100  # that one member has at a time

_MAX_UNSENT = MAX_VALUE // 4  # with one more value, buffered writes must still fit in one message
_ORDERS: dict[Model, Order] = {"sequential": "total", "causal": "causal", "pram": "fifo"}


class Memory:
    """A map that all who are inside its `async with` block share. It lasts while any member does.

    A member that is put out of the group gets `Excluded`, and may enter the block again.
    """

    def __init__(self, groups: Groups, name: str, model: Model) -> None:
        if model not in MODELS:
            raise BadInput(f"a model is one of {', '.join(map(repr, MODELS))}, not {model!r}")
        self._key = key_of(name, "memory")
        self.name = self._key.name
        self.model = model
        self._groups = groups
        self._member: _MemoryMember | None = None

    async def __aenter__(self) -> Self:
        if self._member:
            raise BadInput(f"this handle of {self._key} is in use")
        self._member = member = _MemoryMember(self._groups, self.name, self.model)
        try:
            await member.join()
        except BaseException:
            self._member = None
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        member, self._member = self._entered(), None
        await member.leave(error)

    async def read(self, key: str, default: Any = None) -> Any:
        """A key's value in this member's copy, or the default. It waits for no other member."""
        key = _check_key(key)
        await trio.lowlevel.checkpoint()
        value = self._entered().read(key)
        return default if value is None else decode_value(value)

    async def write(self, key: str, value: object) -> None:
        """Set a key. This member's later reads see the write, and the model says when others do.

        A write that is cancelled may still take effect.
        """
        await self._entered().write(_check_key(key), encode_value(value, "the value", MAX_WORD))

    async def delete(self, key: str) -> None:
        """As a write, after which the key has no value."""
        await self._entered().write(_check_key(key), None)

    async def keys(self) -> list[str]:
        """Those that have a value in this member's copy, in order."""
        await trio.lowlevel.checkpoint()
        return self._entered().keys()

    async def wait_for(self, key: str, predicate: Callable[[Any], object] | None = None) -> Any:
        """Return a key's value once it has one, or one for which the predicate is true."""
        key = _check_key(key)
        if predicate is not None and not callable(predicate):
            raise BadInput("wait_for takes a function of the value")
        await trio.lowlevel.checkpoint()
        member, tested = self._entered(), None
        while True:
            if (value := member.read(key)) is None or value == tested:
                await member.changed.wait()
                continue
            tested, verdict = value, predicate is None or predicate(decode_value(value))
            if await verdict if inspect.isawaitable(verdict) else verdict:
                return decode_value(value)

    def acquire(self, name: str) -> "MemoryLock":
        """Use with `async with`: a lock of this memory, granted in order of asking.

        Its holder sees all that earlier holders wrote while they held it.
        """
        return MemoryLock(self, _check_key(name))

    def __repr__(self) -> str:
        return f"<Memory {self.name}, {self.model}>"

    def _entered(self) -> "_MemoryMember":
        if not self._member:
            raise BadInput(f"{self._key} can be used only inside its `async with` block")
        return self._member


class MemoryLock:
    """A lock of a shared memory. Leaving its block normally waits until the release is safe."""

    def __init__(self, memory: Memory, name: str) -> None:
        self.name = name
        self._memory = memory
        self._held: tuple[_MemoryMember, Claim] | None = None

    async def __aenter__(self) -> Self:
        if self._held:
            raise BadInput(f"this handle of {self.name} is in use: make one for each task")
        await trio.lowlevel.checkpoint_if_cancelled()
        member = self._memory._entered()
        claim, update = member.claim(self.name)
        self._held = member, claim
        try:
            # Or a sequencer that is cut off would grant itself a lock that another member holds.
            await member.wait_until_safe(update)
            await member.wait_for_grant(claim)
        except BaseException:
            self._held = None
            member.release(claim)
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        assert self._held, "it has been entered"
        (member, claim), self._held = self._held, None
        update = member.release(claim)
        if not error:
            await member.wait_until_safe(update)


class _MemoryGroup(Group):
    """A group whose member bounds what it sends by itself."""

    def queue(self, update: Update, order: Order) -> None:
        self._joined().send(order, encode_message(pack(update), order))

    async def wait_until_stable(self) -> None:
        await self._member().wait_until_stable()


class _MemoryMember:
    """One stay in a memory's group. A task of the peer applies what the group delivers.

    Updates are numbered as they are queued, and come back in that order, since a group keeps each
    sender's order. They are queued without waiting, so that cancellation cannot lose a release.
    """

    def __init__(self, groups: Groups, name: str, model: Model) -> None:
        self.changed = Signal()
        self._context, self._model = groups.context, model
        self._me = groups.context.me.id
        self._is_safe = _ORDERS.get(model, "total") == "total"
        key = key_of(name, "memory")
        self._group = _MemoryGroup(groups, key, self._image, safe=self._is_safe, tag=model)
        self._replica, self._buffer = Replica(Image()), WriteBuffer()
        self._error: Error | None = BadInput(f"the memory {name} is still being entered")
        self._knows_of_error = False
        self._receiving = trio.CancelScope()
        self._sent = self._applied = 0
        self._weight_under_way = 0  # of our own writes, from when they are sent until applied
        self._claim_numbers = itertools.count()
        self._claims: dict[Claim, bool] = {}  # whether each is known to be granted

    async def join(self) -> None:
        group = await self._group.__aenter__()
        try:
            if group.state is not None:
                self._replica = Replica(unpack(group.state, Image))
            self._context.start(self._receive)
        except BaseException as error:
            await group.__aexit__(type(error), error, None)
            raise
        self._error = None

    async def leave(self, error: BaseException | None) -> None:
        """Pass on the buffered writes, unless the program is being cancelled."""
        try:
            if not self._knows_of_error and (error is None or is_ordinary(error)):
                with (
                    trio.move_on_after(BRIEF_TIMEOUT if error else math.inf),
                    contextlib.suppress(*[Error] if error else []),
                ):
                    self._require_member()
                    await self.wait_for_update(self._flush())
        except BaseException as failure:
            error = failure
            raise
        finally:
            error = error or self._error
            self._fail(BadInput(f"the memory {self._group.name} has been left"))
            self._receiving.cancel()
            await self._group.__aexit__(type(error) if error else None, error, None)

    def read(self, key: str) -> bytes | None:
        self._require_member()
        return self._buffer[key] if key in self._buffer else self._replica.values.get(key)

    def keys(self) -> list[str]:
        self._require_member()
        values = self._replica.values | self._buffer.items()
        return sorted(key for key, value in values.items() if value is not None)

    async def write(self, key: str, value: bytes | None) -> None:
        await trio.lowlevel.checkpoint_if_cancelled()
        while not self._has_room(key, value):
            if not (self._weight_under_way or self._buffer.unsent_weight):
                raise TooLarge(f"a memory holds {MAX_WEIGHT >> 20} MiB: use a bucket for more")
            await self.wait_for_update(self._flush())
        held = frozenset(claim.lock for claim, is_granted in self._claims.items() if is_granted)
        if order := _ORDERS.get(self._model):
            # In FIFO order, a holder's write could overtake the previous holder's.
            order = "causal" if order == "fifo" and held else order
            await self.wait_for_update(self._send(Update({key: value}), order))
            return
        self._buffer.add(key, value, held | {key})
        self.changed.notify()
        if self._buffer.unsent_weight > _MAX_UNSENT:  # both models let a write be seen early
            self._flush()
        await trio.lowlevel.cancel_shielded_checkpoint()

    def claim(self, lock: str) -> tuple[Claim, int]:
        """Return a new claim, and the number of its update."""
        self._require_member()
        if len(self._claims) >= MAX_CLAIMS:
            raise TooLarge(f"a member holds or awaits at most {MAX_CLAIMS} locks of one memory")
        claim = Claim(lock, self._me, next(self._claim_numbers))
        self._claims[claim] = False
        return claim, self._send(Update(claimed=claim), "total")

    async def wait_for_grant(self, claim: Claim) -> None:
        await self._wait_until(lambda: self._replica.is_granted(claim))
        self._claims[claim] = True

    def release(self, claim: Claim) -> int:
        """Give up a claim, granted or not, and return the number of that update."""
        lock = claim.lock if self._model == "entry" else None
        writes = self._buffer.send(self._sent + 1, lock) if self._claims.pop(claim) else {}
        return self._send(Update(writes, released=claim), "total")

    async def wait_for_update(self, number: int) -> None:
        if self._applied < number:
            await self._wait_until(lambda: self._applied >= number)

    async def wait_until_safe(self, number: int) -> None:
        """Until every member has an update, so that it counts even if this one is then cut off."""
        await self.wait_for_update(number)
        if not self._is_safe:
            try:
                await self._group.wait_until_stable()
            except Error as error:
                self._fail(error)
            self._require_member()

    def _flush(self) -> int:
        writes = self._buffer.send(self._sent + 1)
        return self._send(Update(writes), "total") if writes else self._sent

    def _send(self, update: Update, order: Order) -> int:
        """After an error the update is only counted, and whoever waits for it gets the error."""
        self._sent += 1
        self._weight_under_way += _weight_of(update)
        if not self._error:
            self._group.queue(update, order)
        return self._sent

    async def _receive(self) -> None:
        try:
            with self._receiving:
                async for item in self._group:
                    if isinstance(item, View):
                        self._replica.install(item.members)
                    else:
                        self._apply(item.value, is_ours=item.sender == self._me)
                    self.changed.notify()
        except Error as error:
            self._fail(error)
        finally:
            self._fail(EndpointClosed())

    def _apply(self, message: bytes, *, is_ours: bool) -> None:
        with contextlib.suppress(Malformed):  # every member skips it alike
            self._replica.apply(update := unpack(message, Update))
            if is_ours:
                self._applied += 1
                self._weight_under_way -= _weight_of(update)
                self._buffer.forget(self._applied, update.writes)

    def _image(self) -> bytes:
        return pack(self._replica.image())

    def _has_room(self, key: str, value: bytes | None) -> bool:
        """Our writes that are still on their way are taken to make the memory grow."""
        before = self.read(key)
        growth = weight_of(key, value) - (0 if before is None else weight_of(key, before))
        used = self._replica.weight + self._weight_under_way + self._buffer.unsent_weight
        fits = value is None or growth <= 0 or used + growth <= MAX_WEIGHT
        return fits and self._weight_under_way < MAX_VALUE

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._require_member()
            await self.changed.wait()

    def _require_member(self) -> None:
        if self._error:
            self._knows_of_error = True
            raise afresh(self._error)

    def _fail(self, error: Error) -> None:
        self._error = self._error or error
        self.changed.notify()


def _weight_of(update: Update) -> int:
    return sum(itertools.starmap(weight_of, update.writes.items()))


def _check_key(key: str) -> str:
    if not isinstance(key, str):
        raise BadInput(f"a key or a lock's name is text, not {type(key).__name__}")
    if len(encode_value(key, "the key", MAX_KEY)) == 1:
        raise BadInput("a key or a lock's name cannot be empty")
    return str.__str__(key)  # an update cannot carry a subclass
