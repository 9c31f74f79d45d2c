"""A simulated machine, and the `World` of a process that runs on it."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Any, Protocol

import trio

from ringway_overlay.world.address import Address, is_numeric
from ringway_overlay.world.contract import Disk, Port, Receiver
from ringway_overlay.world.database import Database, MemoryDatabase
from ringway_overlay.world.disk import MemoryDisk
from ringway_overlay.world.nat import Nat
from ringway_overlay.world.timers import Arguments, Timers

_EPOCH = 1_800_000_000.0
_SOCKET_BUFFER = 256  # datagrams that wait for a paused process


@dataclass(eq=False)
class Machine:
    """What outlasts a process."""

    ip: str
    position: tuple[float, float]
    disk: MemoryDisk = field(default_factory=MemoryDisk)
    clock_skew: float = 0.0
    time_suspended: float = 0.0
    side: int = 0  # of a partition
    unheard_by: set["Machine"] = field(default_factory=set)
    nat: Nat | None = None
    busy_until: float = 0.0
    paused: bool = False
    overdue: list[tuple[Callable[..., None], tuple[Any, ...]]] = field(default_factory=list)
    unread: deque[tuple[bytes, Address, Address]] = field(
        default_factory=lambda: deque(maxlen=_SOCKET_BUFFER)
    )


class Network(Protocol):
    random: Random
    timers: Timers

    @property
    def sync_time(self) -> float: ...

    async def look_up(self, name: str) -> list[str]: ...

    def free_port(self, ip: str) -> int: ...

    def attach(self, address: Address, receiver: Receiver) -> None: ...

    def detach(self, address: Address) -> None: ...

    def carry(self, datagram: bytes, source: Address, to: Address) -> None: ...


class SimulatedProcess:
    def __init__(self, network: Network, machine: Machine) -> None:
        self.machine = machine
        self.random = network.random
        self.timers: Timers = _MachineTimers(network.timers, machine)
        self.disk: Disk = machine.disk
        self.database: Database = MemoryDatabase(machine.disk.memory, network.sync_time)
        self._network = network
        self._ports: set[_SimulatedPort] = set()

    def secret(self, size: int) -> bytes:
        return self.random.randbytes(size)

    def wall_time(self) -> float:
        return _EPOCH + trio.current_time() + self.machine.clock_skew

    def uptime(self) -> float:
        return trio.current_time() + self.machine.time_suspended

    async def resolve(self, address: Address) -> list[Address]:
        host, port = address
        if is_numeric(host):
            return [address]
        return [(ip, port) for ip in await self._network.look_up(host)]

    def bind(self, listen: Address | None, receiver: Receiver) -> Port:
        number = listen[1] if listen and listen[1] else self._network.free_port(self.machine.ip)
        self._network.attach((self.machine.ip, number), receiver)
        return _SimulatedPort(self._network, self.machine, number, self._ports)

    def send_errors(self) -> list[str]:
        return []

    def report_bug(self, error: Exception) -> None:
        raise error

    def crash(self) -> None:
        self.disk = MemoryDisk()
        self.database.close()
        for port in list(self._ports):
            port.close()


class _MachineTimers(Timers):
    """They share the network's heap, and wait while their machine is paused."""

    def __init__(self, shared: Timers, machine: Machine) -> None:
        self._shared = shared
        self._machine = machine

    def call_at(
        self, when: float, callback: Callable[[*Arguments], None], *arguments: *Arguments
    ) -> None:
        self._shared.call_at(when, self._fire, callback, arguments)

    def _fire(self, callback: Callable[..., None], arguments: tuple[Any, ...]) -> None:
        if self._machine.paused:
            self._machine.overdue.append((callback, arguments))
        else:
            callback(*arguments)


class _SimulatedPort:
    def __init__(
        self, network: Network, machine: Machine, number: int, open_ports: set["_SimulatedPort"]
    ) -> None:
        self._network = network
        self._machine = machine
        self._number = number
        self._open_ports = open_ports
        open_ports.add(self)

    @property
    def address(self) -> Address:
        return self._machine.ip, self._number

    def addresses(self, toward: Iterable[Address] = ()) -> list[Address]:
        return [self.address]

    def send(self, datagram: bytes, to: Address) -> bool:
        if can_send := self in self._open_ports and not self._machine.paused:
            self._network.carry(datagram, (self._machine.ip, self._number), to)
        return can_send

    def close(self) -> None:
        if self in self._open_ports:
            self._open_ports.remove(self)
            self._network.detach(self.address)
