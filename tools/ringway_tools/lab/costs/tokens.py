"""How large a token grows in a long session, which passes from one new client to the next."""

from dataclasses import dataclass

import trio

from ringway import Bucket, Unavailable
from ringway.testing import Swarm
from ringway_overlay.tasks import for_each, open_nursery
from ringway_tools.lab.experiment import Environment, Experiment
from ringway_tools.lab.view import Axis, Figure, Presentation
from ringway_tools.rows import Row

_WRITERS = 16
_READ_EVERY = 10


@dataclass(frozen=True)
class Tokens(Experiment):
    """Each write has a key of its own, and every tenth is read back."""

    view = Presentation(
        Axis("writes", "Writes"),
        (
            Figure("token_bytes", "The last token (bytes)", "count"),
            Figure("largest_token_bytes", "The largest (bytes)", "count"),
            Figure("retries", "Calls that raised, and were repeated", "count", plotted=False),
        ),
    )

    writes: int
    clients: int
    restarts: int

    async def measure(self, env: Environment) -> Row:
        swarm, token, sizes, retries = env.swarm, None, [], []
        restart_at = {self.clients * (n + 1) // (self.restarts + 1) for n in range(self.restarts)}

        async def work(bucket: Bucket, numbers: range) -> None:
            for number in numbers:
                while True:
                    try:
                        await bucket.put(key := f"key-{number}", b"value")
                        if number % _READ_EVERY == 0 and not await bucket.get(key):
                            raise AssertionError(f"the session cannot see its write of {key}")
                        break
                    except Unavailable as error:
                        retries.append(error)
                        await trio.sleep(1)

        for turn in range(self.clients):
            if turn in restart_at:
                await _restart_all(swarm)
            client = await swarm.client()
            session, share = client.session(token), range(turn, self.writes, self.clients)
            async with open_nursery() as nursery:
                for lane in range(_WRITERS):
                    nursery.start_soon(work, session.bucket("lab"), share[lane::_WRITERS])
            sizes.append(len(token := session.token()))
            await swarm.leave(client)
        return {
            "token_bytes": sizes[-1],
            "largest_token_bytes": max(sizes),
            "retries": len(retries),
        }


async def _restart_all(swarm: Swarm) -> None:
    hosts = swarm.peers
    await swarm.kill(*hosts)
    await for_each(hosts, swarm.restart)
    await swarm.settle()
