"""How `ringway kv watch` tells a silent network from a quiet bucket, in the simulator."""

import trio

from ringway_overlay.tasks import open_background
from ringway_tools.cli.common.stopping import Stop
from ringway_tools.cli.kv.watch import _Printer
from tests.peers.pubsub.scenarios import on_swarm


@on_swarm(3)
async def test_it_says_when_no_host_answers_and_when_one_does_again(swarm, capfd):
    client, printer = await swarm.client(), _Printer(False, Stop("change", None, None))
    async with client.bucket("b").watch(), open_background() as nursery:
        nursery.start_soon(printer.report_silence, client)
        await trio.sleep(60)
        assert capfd.readouterr().err == ""
        swarm.partition([client])
        await trio.sleep(15)
        assert capfd.readouterr().err == "ringway: no host answers; waiting\n"
        swarm.heal()
        await trio.sleep(30)
        assert (capfd.readouterr().err, printer.out_of_touch) == ("in touch again\n", False)
