"""Starting clients that can also crash, each as a tenant of its own."""

import functools

import trio

from ringway import Peer
from ringway.entrance import find_entrance
from ringway.home import new_identity
from ringway.running import run_peer
from ringway.testing.runner import Runner
from ringway_overlay.world.real import open_real_world


async def start_client(inviter: Peer, nursery: trio.Nursery) -> Runner:
    entrance = find_entrance(inviter.invite(allow=["client"], name="soak"), None)
    credentials = entrance.credentials.pass_to(new_identity())
    open_peer = functools.partial(run_peer, credentials=credentials, contacts=entrance.contacts)
    return await Runner.start(nursery, open_real_world(), open_peer)
