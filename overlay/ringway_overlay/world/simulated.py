"""A seeded network of machines in virtual time.

Machines stand on a unit square, and a datagram's delay grows with the distance that it crosses.
Every random choice comes from the seed, and every delivery from one heap, so a seed replays a run.
"""

import hashlib
import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random

import trio

from ringway_overlay.errors import BadInput
from ringway_overlay.world.address import Address, format_address
from ringway_overlay.world.contract import Receiver
from ringway_overlay.world.machine import Machine, SimulatedProcess
from ringway_overlay.world.nat import Nat
from ringway_overlay.world.timers import Timers

__all__ = ["TICK", "Conditions", "Machine", "SimulatedProcess", "SimulatedWorld"]

TICK = 0.002

_MEAN_DISTANCE = 0.5214  # between two random points of a unit square


@dataclass
class Conditions:
    """How the network treats datagrams. A test may change these while it runs."""

    latency: float = 0.025  # one way, averaged over all pairs of machines
    loss: float = 0.0
    duplication: float = 0.0
    reordering: float = 0.0  # the share of datagrams that are held back
    reordering_delay: float = 0.1  # by up to this long
    bandwidth: float = math.inf  # bytes a second out of each machine
    queue: float = 0.1  # seconds of backlog past which a machine's uplink drops datagrams
    mtu: int = 1472  # larger datagrams vanish
    sync_time: float = 0.004  # of a disk, for processes that start from now on


class SimulatedWorld:
    def __init__(self, seed: int, conditions: Conditions, tick: float = TICK) -> None:
        self.conditions = conditions
        self.random = Random(seed)
        self.timers = Timers(tick)
        self.names: dict[str, list[str]] = {}  # what the resolver knows
        # Each sees every datagram as it is sent, and drops it by returning True.
        self.taps: list[Callable[[bytes, Address, Address], bool | None]] = []
        self.datagrams_sent = self.bytes_sent = 0
        self._machines: dict[str, Machine] = {}
        self._receivers: dict[Address, Receiver] = {}
        self._nats: dict[str, Nat] = {}
        self._ips = self._sides = 0
        self._trace = hashlib.blake2b(digest_size=16)

    def add_machine(self) -> Machine:
        machine = Machine(self._new_ip(), (self.random.random(), self.random.random()))
        self._machines[machine.ip] = machine
        return machine

    def add_nat(self, *, symmetric: bool = False, timeout: float = 30.0) -> Nat:
        """A router for machines to stand behind. Its mappings last so long after their last use."""
        nat = Nat(self._new_ip(), symmetric=symmetric, timeout=timeout)
        self._nats[nat.ip] = nat
        return nat

    def boot(self, machine: Machine | None = None) -> SimulatedProcess:
        """Start a process on a machine: a new one, by default."""
        return SimulatedProcess(self, machine or self.add_machine())

    def move(self, machine: Machine, nat: Nat | None = None) -> None:
        """Give a machine a new address, on another network. Its ports stay open."""
        old, machine.ip, machine.nat = machine.ip, self._new_ip(), nat
        self._machines[machine.ip] = self._machines.pop(old)
        for address in [each for each in self._receivers if each[0] == old]:
            self._receivers[machine.ip, address[1]] = self._receivers.pop(address)

    def resume(self, machine: Machine) -> None:
        """Let a machine that was `paused` have its timers and its datagrams."""
        overdue, machine.overdue, machine.paused = machine.overdue, [], False
        for callback, arguments in overdue:
            callback(*arguments)
        while machine.unread:
            self._deliver(trio.current_time(), machine, *machine.unread.popleft())

    def partition(self, machines: Iterable[Machine]) -> None:
        self._sides += 1
        for machine in machines:
            machine.side = self._sides

    def heal(self) -> None:
        for machine in self._machines.values():
            machine.side = 0
            machine.unheard_by.clear()

    def delay(self, a: Machine, b: Machine) -> float:
        return self.conditions.latency * math.dist(a.position, b.position) / _MEAN_DISTANCE

    def trace_hash(self) -> str:
        """A digest of every datagram delivered so far, with its time."""
        return self._trace.hexdigest()

    def free_port(self, ip: str) -> int:
        while (ip, port := self.random.randrange(32_768, 65_536)) in self._receivers:
            pass
        return port

    def attach(self, address: Address, receiver: Receiver) -> None:
        if address in self._receivers:
            raise BadInput(f"cannot listen on {format_address(address)}: the port is in use")
        self._receivers[address] = receiver

    def detach(self, address: Address) -> None:
        del self._receivers[address]

    @property
    def sync_time(self) -> float:
        return self.conditions.sync_time

    async def look_up(self, name: str) -> list[str]:
        await trio.sleep(self.conditions.latency)
        return self.names.get(name, [])

    def carry(self, datagram: bytes, source: Address, to: Address) -> None:
        conditions, chance = self.conditions, self.random.random
        self.datagrams_sent += 1
        self.bytes_sent += len(datagram)
        if self.taps and any([tap(datagram, source, to) for tap in self.taps]):  # noqa: C419
            return
        sender, target = self._machines[source[0]], self._machines.get(to[0])
        now = trio.current_time()
        if len(datagram) > conditions.mtu or sender.busy_until > now + conditions.queue:
            return
        sender.busy_until = max(now, sender.busy_until) + len(datagram) / conditions.bandwidth
        if self._nats and not (target and target.nat is sender.nat):
            source, to, target = self._translate(sender, source, to, now)
        if target is None or target.side != sender.side or target in sender.unheard_by:
            return
        if chance() < conditions.loss:
            return
        for _ in range(1 + (chance() < conditions.duplication)):
            arrival = sender.busy_until + self.delay(sender, target)
            if chance() < conditions.reordering:
                arrival += chance() * conditions.reordering_delay
            self.timers.call_at(arrival, self._deliver, arrival, target, datagram, source, to)

    def _translate(
        self, sender: Machine, source: Address, to: Address, now: float
    ) -> tuple[Address, Address, Machine | None]:
        """Take a datagram out of one network and into another."""
        if sender.nat:
            source = sender.nat.send(source, to, now)
        nat = self._nats.get(to[0])
        if nat and nat is not sender.nat and (inside := nat.admit(source, to, now)):
            return source, inside, self._machines.get(inside[0])
        target = self._machines.get(to[0])
        return source, to, None if target and target.nat else target

    def _deliver(
        self, arrival: float, target: Machine, datagram: bytes, source: Address, to: Address
    ) -> None:
        if target.paused:
            target.unread.append((datagram, source, to))
        elif receiver := self._receivers.get(to):
            self._trace.update(struct.pack("!d", arrival) + datagram)
            receiver([(datagram, source)])

    def _new_ip(self) -> str:
        self._ips += 1
        return "10.{}.{}.{}".format(*self._ips.to_bytes(3))
