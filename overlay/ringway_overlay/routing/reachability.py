"""Making sure that others can dial this host, which its own links say nothing about.

A host that cannot be dialled would still enter tables by calling out, and then fail every peer that
is referred to it. So it asks other hosts, its witnesses, to dial back, as in libp2p's AutoNAT:
before it joins or merges, whenever its address seems to have changed, and periodically.

A dial-back that never comes may be the witness's fault. So a host that has served is stopped only
if two witnesses fail: otherwise one bad firewall could stop a majority.
"""

import contextlib
import logging
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import trio

from ringway_overlay.errors import Error, Unavailable
from ringway_overlay.link import Contact
from ringway_overlay.link.nat.dial_back import DialBackOutcome, DialBackResult
from ringway_overlay.link.paths import parse_valid
from ringway_overlay.routing.messages import CALL_BACK
from ringway_overlay.rpc import Endpoint
from ringway_overlay.world import parse_address

_MAX_WITNESSES = 3  # hosts that take turns to dial back in one check
_FIRST_DIAL_BACK_TIMEOUT, _LONGEST_DIAL_BACK_TIMEOUT = 0.05, 0.3
_WITNESS_TIMEOUT = 3.0  # for a witness to say that it has dialled back
_CHECK_INTERVAL, _MIN_CHECK_INTERVAL = 300.0, 5.0

_log = logging.getLogger("ringway")

_Reports = dict[Contact, DialBackResult]  # from each witness whose dial-backs never came


class _VerdictRule(NamedTuple):
    misses: int  # too many to put down to loss
    witnesses: int
    counts: tuple[DialBackOutcome, ...]  # the outcomes that count as a miss


_SENT, _UNRESOLVED = DialBackOutcome.SENT, DialBackOutcome.UNRESOLVED
_JOINING = _VerdictRule(10, witnesses=1, counts=tuple(DialBackOutcome))
_MERGING = _VerdictRule(10, witnesses=1, counts=(_SENT, _UNRESOLVED))
_RETURNING = _VerdictRule(30, witnesses=2, counts=(_SENT, _UNRESOLVED))
_SERVING = _VerdictRule(30, witnesses=2, counts=(_SENT,))  # or a DNS fault could stop every host


class Undialable(Unavailable):
    """This host can call others, but they cannot reach it."""


class Reachability:
    """Asks for dial-backs, judges their results, and dials back for other hosts."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._observed = endpoint.observed
        self._due_at = self._warned_at = -math.inf
        self._changes = 0  # of our observed address, as of the last dial-back
        endpoint.rpc.serve(CALL_BACK, endpoint.dial_back.make)

    async def require(self, hosts: Sequence[Contact], *, has_served: bool) -> None:
        """Raise `Undialable` if these hosts cannot reach us."""
        if undialable := await self._judge(hosts, _RETURNING if has_served else _JOINING):
            raise undialable

    async def may_merge_with(self, host: Contact) -> bool:
        """False if the host cannot reach us, and no other host lately did."""
        if self._is_due() and (undialable := await self._judge([host], _MERGING)):
            self._warn(f"{undialable}. It goes on, but does not merge with that host")
            return False
        return True

    async def watch(self, neighbours: Callable[[], list[Contact]]) -> Undialable:
        """Return once this host is found to be undialable."""
        while True:
            if not self._is_due():
                await self._observed.changed.wait_at_most(self._due_at - trio.current_time())
                continue
            if hosts := neighbours():
                chosen = self._endpoint.world.random.sample(hosts, min(len(hosts), _MAX_WITNESSES))
                if undialable := await self._judge(chosen, _SERVING):
                    return undialable
            await trio.sleep(_MIN_CHECK_INTERVAL)

    def _is_due(self) -> bool:
        return trio.current_time() >= self._due_at or self._changes != self._observed.changes

    async def _judge(self, hosts: Sequence[Contact], rule: _VerdictRule) -> Undialable | None:
        reports = await self._ask(hosts[:_MAX_WITNESSES], rule)
        if reports is None:
            self._due_at = trio.current_time() + _CHECK_INTERVAL
            self._changes = self._observed.changes
        elif len(reports) >= rule.witnesses:
            return Undialable(self._explain(reports))
        elif reports:
            self._warn(f"{self._explain(reports)}. It goes on, as no second host confirms that")
        return None

    async def _ask(self, hosts: Sequence[Contact], rule: _VerdictRule) -> _Reports | None:
        """None if a dial-back arrives.

        A host that stops answering is no witness. Nor is a host that answers by a detour, since
        its own path to us is known to be broken.
        """
        turns, misses, attempts = deque(hosts), 0, _Reports()
        with self._endpoint.dial_back.expecting() as (token, arrival):
            while turns and misses < rule.misses and not arrival.is_set():
                host = turns.popleft()
                with contextlib.suppress(Error), trio.move_on_after(_WITNESS_TIMEOUT):
                    attempts[host] = await self._endpoint.rpc.call(host, CALL_BACK, token)
                    if attempts[host].seen and attempts[host].outcome in rule.counts:
                        turns.append(host)
                        misses += 1
                timeout = min(_FIRST_DIAL_BACK_TIMEOUT * 2**misses, _LONGEST_DIAL_BACK_TIMEOUT)
                with trio.move_on_after(timeout):
                    await arrival.wait()
        return None if arrival.is_set() else {host: attempts[host] for host in turns}

    def _warn(self, message: str) -> None:
        if (now := trio.current_time()) >= self._warned_at + _CHECK_INTERVAL:
            self._warned_at = now
            _log.warning("%s", message)

    def _explain(self, reports: _Reports) -> str:
        announced, port = self._endpoint.contact.addresses, self._endpoint.port.address[1]
        outcomes = {attempt.outcome for attempt in reports.values()}
        seen = {ip for attempt in reports.values() for ip, _ in parse_valid([attempt.seen])}
        if outcomes == {DialBackOutcome.UNSENT}:
            advice = (
                "they could not send to it. Let them send UDP from any port, "
                "or announce an address that they have a route to"
            )
        elif DialBackOutcome.SENT not in outcomes:
            advice = "they cannot resolve that name. Announce one that they can, or an address"
        elif seen and seen.isdisjoint(parse_address(each)[0] for each in announced):
            advice = (
                f"they see it at {', '.join(sorted(seen))}. Announce an address that leads to "
                f"its UDP port {port}, and have any NAT or firewall pass that port on"
            )
        else:
            advice = (
                f"have any firewall or NAT pass UDP from any port to its port {port}, "
                "on their side too"
            )
        return (
            f"other hosts cannot reach this one at {', '.join(announced)}: {advice}. "
            "A machine that cannot be reached can still be a client. "
            f"It was tried by {' and by '.join(f'host {host}' for host in reports)}"
        )
