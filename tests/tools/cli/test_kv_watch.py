"""How `ringway kv watch` meets a silent network and lost history."""

import pytest
import trio

from ringway import Entry, HistoryGone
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


async def test_it_prints_what_came_before_history_ran_out_and_then_ends(capfd):
    class Overtaken:
        def __init__(self):
            self.entries = [Entry("b", "k", [b"v"], revision=3)]

        async def receive(self):
            await trio.lowlevel.checkpoint()
            if not self.entries:
                raise HistoryGone("the history has gone")
            return self.entries.pop()

    printer = _Printer(False, Stop("change", None, None), revisions=True)
    with pytest.raises(HistoryGone):
        await printer.follow(Overtaken(), lambda: None)
    assert capfd.readouterr().out == "3  put  k  v\n"
