"""One flood: the same honest work is measured in quiet, and then while it lasts."""

from dataclasses import dataclass

import trio

from ringway.directory import SETTLING_TIME
from ringway_overlay.tasks import open_background
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.flood import calls, handshakes, pubsub
from ringway_tools.lab.flood.gauges import Stopwatch, memory_of
from ringway_tools.lab.flood.honest import OPERATIONS, Outcomes, open_honest
from ringway_tools.lab.flood.rogue import Rogue
from ringway_tools.lab.stats import percentile
from ringway_tools.lab.view import Axis, Figure, Presentation
from ringway_tools.rows import Row

_OVER_LIMITS = {
    "links": handshakes.hold_links,
    "calls": calls.look_up,
    "holders": calls.ask_for_holders,
    "streams": calls.leave_streams_open,
    "requests": calls.leave_requests_unfinished,
    "replies": calls.leave_replies_unread,
    "items": calls.send_tiny_items,
    "leases": pubsub.register_leases,
    "filters": pubsub.register_long_filters,
    "attach": pubsub.attach_subscriptions,
    "relays": pubsub.name_strangers,
    "feeds": pubsub.feed_a_stalled_subscription,
}
FLOOD_KINDS = ("handshakes", *_OVER_LIMITS)

_MTU = 16_384  # as on loopback, so that bytes take few datagrams to simulate


@dataclass(frozen=True)
class Flood(Experiment):
    """Honest clients' success and latency, and the host's memory and CPU, under one flood."""

    view = Presentation(
        Axis("kind", "Flood", "bars"),
        (
            Figure("times_limit", "Times the limit", "count", plotted=False),
            Figure("success", "Honest success", "score"),
            Figure("quiet_p50_ms", "Quiet p50 (ms)", plotted=False),
            Figure("p50_ms", "p50 (ms)", plotted=False),
            Figure("quiet_p99_ms", "Quiet p99 (ms)", plotted=False),
            Figure("p99_ms", "p99 (ms)"),
            Figure("growth_mb", "Growth (MB)"),
            Figure("cpu_share", "Processor", "share"),
            Figure("longest_step_ms", "Longest step (ms)", plotted=False),
        ),
    )

    kind: str
    handshakes: int
    times: float
    duration: float

    async def measure(self, env: Environment) -> Row:
        swarm, world, host = env.swarm, env.world, env.swarm.peers[0]
        assert world, "floods run only in the simulator"
        world.conditions.mtu = _MTU
        await trio.sleep(SETTLING_TIME)
        async with open_honest(swarm, host) as honest, open_background() as nursery:
            rogue = Rogue(world, swarm, nursery, self.times, self.duration)
            quiet = await honest.work(self.duration)
            before, throttled = memory_of(host), host.statistics().throttled
            memory = [before]

            async def weigh_twice() -> None:
                for _ in range(2):
                    await trio.sleep(self.duration / 2)
                    memory.append(memory_of(host))

            with Stopwatch(world, host) as stopwatch:
                if self.kind == "handshakes":
                    nursery.start_soon(handshakes.flood, rogue, self.handshakes)
                else:
                    nursery.start_soon(_OVER_LIMITS[self.kind], rogue)
                nursery.start_soon(weigh_twice)
                flooded = await honest.work(self.duration)
            nursery.cancel_scope.cancel()
        return {
            "offered": rogue.offered,
            "times_limit": round(rogue.offered / rogue.limit, 1) if rogue.limit else None,
            "throttled": host.statistics().throttled - throttled,
            **_figures(quiet, "quiet_"),
            **_figures(flooded, ""),
            "p99_ms_by_operation": {name: _ms(flooded, [name], 99) for name in OPERATIONS},
            "first_errors": flooded.errors[:5],
            "growth_mb": round((max(memory) - before) / 1e6, 1),
            "cpu_share": round(stopwatch.total / stopwatch.elapsed, 3),
            "longest_step_ms": round(1000 * stopwatch.longest, 1),
        }


def _figures(outcomes: Outcomes, prefix: str) -> Row:
    done = sum(map(len, outcomes.seconds.values()))
    return {
        f"{prefix}operations": done + len(outcomes.errors),
        f"{prefix}success": round(done / (done + len(outcomes.errors)), 4),
        f"{prefix}p50_ms": _ms(outcomes, list(OPERATIONS), 50),
        f"{prefix}p99_ms": _ms(outcomes, list(OPERATIONS), 99),
    }


def _ms(outcomes: Outcomes, operations: list[str], rank: int) -> float | None:
    return percentile([1000 * s for name in operations for s in outcomes.seconds[name]], rank)
