"""Ringway's own sides, kept to the datagram size that every path carries.

On loopback a busy link probes its way up to 65,000 bytes, which few real networks allow. No setting
stops that, so this takes the larger sizes out of the link's list.
"""

import runpy
from unittest import mock

from ringway_overlay.link.datagrams import BASE_SIZE
from ringway_overlay.link.transport import mtu

if __name__ == "__main__":
    with mock.patch.object(mtu, "_SIZES", (BASE_SIZE,)):
        runpy.run_module("ringway_tools.bench.pubsub.sides", run_name="__main__")
