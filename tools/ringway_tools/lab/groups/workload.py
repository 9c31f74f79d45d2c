"""Members of a process group that pass money about, and audit it with snapshots.

Every member keeps the same ledger, from the messages that it receives. A newcomer takes it over as
its state, and the oldest member inherits from those that have gone. A member's own balance is its
line of the ledger, less what it has sent and not yet received itself. So the balances and the
payments in flight add up to the same total in a snapshot only if views, the flush, state transfer
and the cut are all right.
"""

import contextlib
from collections import Counter
from collections.abc import Sequence

import trio

from ringway import Excluded, GroupSnapshot, Id, Message, Peer, Unavailable, View
from ringway.groups import ORDERS
from ringway.testing import VirtualSynchrony
from ringway.testing.synchrony import CheckedGroup
from ringway_overlay.tasks import open_background
from ringway_tools.lab.checker import until
from ringway_tools.lab.nemesis.run import NemesisTest
from ringway_tools.rows import Row

NAME = "bank"
TOTAL = 1000

_SAFE_CHANCE = 1 / 3
_SNAPSHOT_CHANCE, _LEAVE_CHANCE = 0.12, 0.03  # of an operation. The others are bursts of payments
_PASS_ON_CHANCE = 0.5  # that a payee pays at once, which makes chains of causes
_LONGEST_BURST = 6
_BURST_INTERVAL = 0.02  # at most, so that payments cross on the network
_REJOIN_DELAY = 0.5
_STANDSTILL_TIMEOUT = 300.0  # it outlasts any fault


def _payee(payment: Message) -> Id:
    """A payment to a member that has gone stays with its sender."""
    named = (each for each in payment.view.members if each.short == payment.value[0])
    return next(named, payment.sender)


def total_in(snapshot: GroupSnapshot) -> int:
    flying = snapshot.in_flight.items()
    owed = sum(each.value[1] for to, payments in flying for each in payments if _payee(each) == to)
    return owed + sum(int(state["balance"]) for state in snapshot.states.values())


class Teller:
    """One member's program, for one stay in the group."""

    group: CheckedGroup

    def __init__(self, test: NemesisTest, peer: Peer) -> None:
        self.peer = peer
        self.ledger = Counter({peer.id.short: TOTAL})  # unless it is given a state
        self.unreceived = 0  # of its own payments
        self.is_busy = False
        self._random = test.random

    def state(self) -> dict[str, object]:
        balance = self.ledger[self.peer.id.short] - self.unreceived
        return {"ledger": self.ledger, "balance": balance}

    async def pay(self) -> None:
        random = self._random
        payee, amount = random.choice(self.group.view.members), random.randint(1, 9)
        self.unreceived += amount
        await self.group.send([payee.short, amount], order=random.choice(ORDERS))

    async def keep_receiving(self) -> None:
        while True:
            item = await self.group.receive()
            if isinstance(item, View):
                present = [each.short for each in item.members]
                for gone in [each for each in self.ledger if each not in present]:
                    self.ledger[present[0]] += self.ledger.pop(gone)
                continue
            self.ledger[item.sender.short] -= (amount := item.value[1])
            self.ledger[_payee(item).short] += amount
            self.unreceived -= amount * (item.sender == self.peer.id)
            if _payee(item) == self.peer.id and self._random.random() < _PASS_ON_CHANCE:
                await self.pay()


class GroupWorkload:
    """Each peer's program joins again whenever it is excluded, has left, or has crashed."""

    def __init__(self, test: NemesisTest, peers: Sequence[Peer], think_time: float) -> None:
        self.peers = peers
        self.tellers: list[Teller] = []  # that are in the group, by their own account
        self.is_safe = test.random.random() < _SAFE_CHANCE
        self._test, self._think_time = test, think_time
        self._history = VirtualSynchrony()
        self._counts = Counter[str]()
        self._views: set[int] = set()
        self._has_begun = trio.Event()

    def oldest_first(self) -> list[Teller]:
        """The members of the latest view, of which the first is the sequencer."""
        tellers = [each for each in self.tellers if self._test.nodes.is_up(each.peer)]
        views = (each.group.view for each in tellers)
        latest = max(views, key=lambda view: view.id, default=View(0, ()))
        return [each for member in latest.members for each in tellers if each.peer.id == member]

    async def setup(self) -> None:
        for peer in self.peers:
            self._test.background.start_soon(self._test.nodes.keep_running, peer, self._stay)
        with self._test.checker.insist("forming the process group"):
            await until(self._is_whole)

    async def run(self) -> None:
        """Only members take operations, so a group that never forms again must end the run."""
        generator = self._test.generator
        self._has_begun.set()
        while not generator.is_over:
            begun = generator.begun
            with trio.move_on_after(_STANDSTILL_TIMEOUT):
                await generator.reach(1)
            if generator.begun == begun:
                self._test.checker.note("hung", f"the process group, after {begun} operations")
                while generator.take():
                    pass

    async def final(self) -> None:
        """A member whose lease ran out as the last fault healed may yet have to join again."""
        with self._test.checker.insist("the last payments in the process group"):
            while True:
                await until(self._is_whole)
                tellers = self.oldest_first()
                with contextlib.suppress(Excluded):
                    for teller in tellers:
                        await teller.pay()
                    await self._audit(tellers[-1])
                await until(self._is_settled)
                if tellers == self.oldest_first():
                    break
        self._test.checker.note_all(self._history.faults(settled=True))

    def check(self) -> tuple[int, Row]:
        figures = {key: self._counts[key] for key in ("audits", "exclusions")}
        return self._counts["succeeded"], figures | {"views": len(self._views)}

    def _is_whole(self) -> bool:
        tellers = self.oldest_first()
        is_agreed = len({each.group.view for each in tellers}) == 1
        is_idle = not any(each.is_busy for each in tellers)
        return len(tellers) == len(self.peers) and is_agreed and is_idle

    def _is_settled(self) -> bool:
        ledgers = [each.ledger for each in self.tellers]
        are_equal = all(ledger == ledgers[0] for ledger in ledgers)
        is_quiet = not any(each.unreceived for each in self.tellers)
        return are_equal and is_quiet and not self._history.faults(settled=True)

    async def _stay(self, peer: Peer) -> None:
        teller, checker = Teller(self._test, peer), self._test.checker
        try:
            joining = self._history.member(peer, NAME, state=teller.state, safe=self.is_safe)
            async with joining as teller.group, open_background() as nursery:
                if teller.group.state:
                    teller.ledger = Counter(teller.group.state["ledger"])
                nursery.start_soon(self._work, teller, nursery.cancel_scope)
                self.tellers.append(teller)
                try:
                    await teller.keep_receiving()
                finally:
                    self.tellers.remove(teller)
        except Excluded:
            self._counts["exclusions"] += 1
        except Unavailable as error:
            checker.errors[str(error)] += 1
        await trio.sleep(_REJOIN_DELAY)

    async def _work(self, teller: Teller, stay: trio.CancelScope) -> None:
        test, random = self._test, self._test.random
        await self._has_begun.wait()
        while test.generator.take():
            teller.is_busy, chance = True, random.random()
            with test.checker.attempt("an operation on the process group"):
                if chance < _LEAVE_CHANCE:
                    stay.cancel()
                elif chance < _LEAVE_CHANCE + _SNAPSHOT_CHANCE:
                    await self._audit(teller)
                else:
                    for _ in range(random.randint(1, _LONGEST_BURST)):
                        await teller.pay()
                        await trio.sleep(random.uniform(0, _BURST_INTERVAL))
                self._counts["succeeded"] += 1
            self._views.add(teller.group.view.id)
            teller.is_busy = stay.cancel_called
            await test.generator.think(self._think_time)

    async def _audit(self, teller: Teller) -> None:
        snapshot = await teller.group.snapshot()
        self._counts["audits"] += 1
        if (total := total_in(snapshot)) != TOTAL:
            self._test.checker.note(
                "money", f"a snapshot in {snapshot.view} has {total}, not {TOTAL}"
            )
