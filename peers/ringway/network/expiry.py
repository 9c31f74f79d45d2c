"""Watching a peer's own capability run out: it is warned in time, and then lapses."""

import logging

import trio

from ringway_overlay.access import SKEW_ALLOWANCE, Trust, format_date

_WARNING_LEADS = (7 * 86_400, 86_400, 3_600, 600, 60)  # seconds before the end
_CLOCK_CHECK_INTERVAL = 10.0  # at least so often, as it may be set, or the machine may have slept

_log = logging.getLogger("ringway")


def watch_expiry(trust: Trust, nursery: trio.Nursery, *, is_host: bool) -> None:
    """A client may be a short command, so it is warned only as it passes one of the times."""
    watching = False

    async def watch() -> None:
        nonlocal watching
        warned, watched = 0, None
        while (expires := trust.chain.expires) is not None:
            trust.review()
            if expires != watched:  # a ticket for a week is no cause for a warning as it is issued
                watched = expires
                warned = 0 if is_host else _warnings_due(trust, _CLOCK_CHECK_INTERVAL)
            due = _warnings_due(trust)
            if due > warned and not trust.lapse:
                _log.warning(
                    "the capability of peer %s expires at %s: renew it with `ringway join`, "
                    "or with peer.renew(ticket)",
                    trust.credentials.identity.id.short,
                    format_date(expires),
                )
            warned, left = max(warned, due), expires + SKEW_ALLOWANCE - trust.wall_time()
            await trio.sleep(
                left + 0.01 if 0 <= left < _CLOCK_CHECK_INTERVAL else _CLOCK_CHECK_INTERVAL
            )
        watching = False

    def start() -> None:
        nonlocal watching
        if trust.chain.expires is not None and not (watching or nursery.cancel_scope.cancel_called):
            watching = True
            nursery.start_soon(watch)

    trust.on_change.append(start)
    start()


def _warnings_due(trust: Trust, within: float = 0.0) -> int:
    expires, time = trust.chain.expires, trust.wall_time() + within
    return sum(expires is not None and time >= expires - lead for lead in _WARNING_LEADS)
