"""`ringway web`."""

import click

from ringway_overlay.tasks import open_background
from ringway_tools.cli.common.options import Target, network_options
from ringway_tools.cli.common.running import next_signal, run
from ringway_tools.cli.common.web_options import access_options, open_site
from ringway_tools.web.access import DEFAULT_LISTEN, Access


@click.command()
@access_options("--listen", default=DEFAULT_LISTEN, show_default=True, help="Where to serve HTTP.")
@network_options
def web(access: Access, target: Target) -> int:
    """Serve the dashboard, the HTTP gateway and metrics, until Ctrl-C.

    Whoever has the token can do all that this command's ticket allows.
    """
    profile = target.chosen().profile

    async def main() -> int:
        """A signal ends only the site, so that the peer can still free the locks of its clients."""
        async with (
            open_site(access) as serve,
            target.open_peer() as peer,
            open_background() as nursery,
        ):
            nursery.start_soon(serve, peer, profile if profile and profile.is_swarm else None)
            received = await next_signal()
        return 128 + received

    return run(main)
