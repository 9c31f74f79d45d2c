"""A soak from start to verdict."""

import contextlib
import time
from collections.abc import Callable
from random import Random

import trio

from ringway import Peer, open_peer
from ringway_overlay.tasks import open_background, open_nursery
from ringway_tools.bench.scratch_swarm import open_scratch_swarm, tracebacks
from ringway_tools.bench.soak import leaks
from ringway_tools.bench.soak.checker import SoakChecker
from ringway_tools.bench.soak.churn import PROCESSES, Churn
from ringway_tools.bench.soak.load import Load
from ringway_tools.bench.soak.visitors import Visitors, start_client
from ringway_tools.rows import Row
from ringway_tools.swarm.control import Control
from ringway_tools.swarm.protocol import Usage
from ringway_tools.swarm.readiness import wait_for_store

Report = Callable[[str], None]

_HOSTS_PER_SUBSCRIBER = 3  # so that 64 hosts have too many for a publisher to feed with no relay
_USERS, _WORKERS = 3, 2
_SAMPLES = 90
_FULL_PACE_DURATION = 120.0  # in a shorter run, hosts and visitors come and go sooner
_MAX_SPEEDUP = 20.0
_HANG_TIMEOUT = 600.0  # a run that is so far past its end has hung
_FAULTS_SHOWN = 10


async def soak_swarm(overlay: str, peers: int, duration: float, seed: int, report: Report) -> Row:
    speedup = min(max(1, _FULL_PACE_DURATION / duration), _MAX_SPEEDUP)
    with contextlib.closing(SoakChecker(is_calm=speedup == 1)) as checker:
        async with open_scratch_swarm(peers, overlay, len(PROCESSES)) as control:
            await control.start(range(peers), report)
            async with open_peer(network=control.profile.name) as operator:
                run = _Run(control, operator, checker, duration, speedup, Random(seed), report)
                with trio.move_on_after(duration + _HANG_TIMEOUT) as limit:
                    await run.conduct(peers // _HOSTS_PER_SUBSCRIBER)
            if limit.cancelled_caught:
                checker.faults.append(
                    f"hung: the run was not over {_HANG_TIMEOUT:g} s after its end"
                )
            checker.faults += tracebacks(control.profile)
    report("judging")
    checked, gauges, errors = checker.conclude(), run.gauges(), checker.errors()
    faults = [_describe(each) for each in gauges if each["level"] is False] + checker.faults
    return {
        "overlay": overlay,
        "peers": peers,
        "duration": duration,
        "seed": seed,
        "hosts": dict(sorted(run.churn.counts.items())),
        "visitors": dict(sorted(run.visitors.counts.items())),
        "load": checked,
        "cores": run.cores,
        "gauges": gauges,
        "failed": errors.total(),
        "errors": dict(errors.most_common(_FAULTS_SHOWN)),
        "violations": len(faults),
        "faults": faults[:_FAULTS_SHOWN],
    }


class _Run:
    """Runs the load, the churn and the visitors together, and samples the hosts' processes."""

    def __init__(
        self,
        control: Control,
        operator: Peer,
        checker: SoakChecker,
        duration: float,
        speedup: float,
        random: Random,
        report: Report,
    ) -> None:
        self._load = Load(checker, Random(random.random()))
        self.churn = Churn(control, operator, random, speedup)
        self.visitors = Visitors(self._load, checker, operator, speedup)
        self.cores = 0.0  # that were busy on average, with the hosts and with their clients
        self._control = control
        self._operator = operator
        self._checker = checker
        self._duration = duration
        self._report = report
        self._samples: list[list[Usage]] = []

    async def conduct(self, subscriptions: int) -> None:
        async def clients(count: int) -> list[Peer]:
            return [(await start_client(self._operator, standing)).peer for _ in range(count)]

        async with open_background() as standing, open_background() as waiting:
            users = await clients(_USERS)
            await self._load.set_up(await clients(subscriptions), await clients(_WORKERS), waiting)
            end = trio.current_time() + self._duration
            async with open_nursery() as nursery:
                nursery.start_soon(self._sample_until, end)
                nursery.start_soon(self._load.run_until, end, users)
                nursery.start_soon(self.visitors.run_until, end)
                with self._checker.insist("churn"):
                    await self.churn.run_until(end)
            warning = await wait_for_store(self._control.holdings, self._operator, self._report)
            if warning:
                self._checker.faults.append(f"unequal: {warning}")
            await self._load.finish(users)

    def gauges(self) -> list[Row]:
        return [
            {"process": process}
            | leaks.judge(gauge, [getattr(each, gauge) for each in samples], self._duration)
            for process, samples in zip(PROCESSES, zip(*self._samples, strict=True), strict=True)
            for gauge in leaks.TOLERANCES
        ]

    async def _sample_until(self, end: float) -> None:
        def cpu(usages: list[Usage]) -> float:
            return time.process_time() + sum(each.cpu_s for each in usages)

        before = cpu(await self._control.usage())
        for left in reversed(range(_SAMPLES)):
            await trio.sleep_until(end - self._duration * left / _SAMPLES)
            async with self.churn.absence:  # one host less would outweigh a slow leak
                self._samples.append(usages := await self._control.usage())
            memory = " and ".join(f"{each.memory_mb:.0f}" for each in usages)
            self._report(f"{self._duration * left / _SAMPLES:.0f} s to go; hosts hold {memory} MB")
        self.cores = round((cpu(self._samples[-1]) - before) / self._duration, 2)


def _describe(gauge: Row) -> str:
    _, middle, last = gauge["by_third"]
    return f"growing: {gauge['gauge']} of the {gauge['process']} hosts, from {middle} to {last}"
