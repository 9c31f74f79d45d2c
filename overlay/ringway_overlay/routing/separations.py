"""Noticing the end of a partition that no merge notice announces.

A notice needs two overlays that remember each other. There is none if one side was a single host,
or if a side's hosts restart as the partition ends. So each host also keeps its own account. A
separation is the loss of several neighbours at once, or of the last one: they may have crashed, or
may be serving peers on another side. It ends when one of them returns, restarted or not.

The loss of a single neighbour among others is no separation, so that an ordinary crash is none. If
that neighbour was serving clients all the same, it says so on its return: see `isolation`.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import trio

from ringway_overlay.identity import Id
from ringway_overlay.link import Contact
from ringway_overlay.rpc import Endpoint

_VERDICT_SPREAD = 10.0  # the longest gap between the verdicts that one partition causes
# Another side does without this one no sooner than this after its own verdicts. It must not exceed
# the directory's settling time.
_MIN_DURATION = 5.0
_NOTICE_TIMEOUT = 5.0  # for a merge notice to follow the return of a host that ran all along
_MAX_LOSSES = 16  # that are remembered


@dataclass(eq=False)
class _Loss:
    """Neighbours that one fault may have taken away."""

    first_verdict: float
    last_verdict: float
    hosts: dict[Id, bytes | None] = field(default_factory=dict)  # the incarnation of each
    left_us_alone: bool = False

    @property
    def is_separation(self) -> bool:
        return len(self.hosts) > 1 or self.left_us_alone


class Separations:
    """Whether this host is in a separation, and how many have ended with no merge notice."""

    def __init__(self, endpoint: Endpoint, neighbours: Callable[[], Sequence[Contact]]) -> None:
        self._endpoint = endpoint
        self._neighbours = neighbours
        self._losses: list[_Loss] = []  # oldest first
        self._loss_of: dict[Id, _Loss] = {}
        self._ended = 0
        self._ends_at = math.inf  # unless a notice comes first

    def review(self) -> tuple[bool, int]:
        """Whether a separation is open, and the number that have ended."""
        if self._losses:
            for host in self._neighbours():  # a host may return with no call of the overlay's own
                self.meet(host.id)
        if self._ends_at <= trio.current_time():
            self._ended, self._ends_at = self._ended + 1, math.inf
        is_open = self._ends_at < math.inf or any(loss.is_separation for loss in self._losses)
        return is_open, self._ended

    def lose(self, host: Id) -> None:
        """Called while the host is still in the table. Only a neighbour's return is soon seen."""
        now, neighbours = trio.current_time(), {each.id for each in self._neighbours()}
        if host not in neighbours or host in self._loss_of:
            return
        loss = self._losses[-1] if self._losses else None
        if not (
            loss
            and now < loss.last_verdict + _VERDICT_SPREAD
            and self._endpoint.last_heard(host) < loss.first_verdict
        ):
            self._losses.append(loss := _Loss(now, now))
        loss.hosts[host], loss.last_verdict = self._endpoint.incarnation(host), now
        self._loss_of[host] = loss
        loss.left_us_alone |= neighbours <= self._loss_of.keys()  # verdicts may precede burials
        if len(self._losses) > _MAX_LOSSES:
            self._forget(min(self._losses[:-1], key=lambda each: each.is_separation))

    def meet(self, host: Id) -> None:
        loss = self._loss_of.get(host)
        if not loss or self._endpoint.last_heard(host) <= loss.first_verdict:
            return
        now, incarnation = trio.current_time(), self._endpoint.incarnation(host)
        has_restarted = loss.hosts[host] not in (None, incarnation)
        if loss.is_separation and now >= loss.first_verdict + _MIN_DURATION:
            expects_notice = not (has_restarted or any(each.left_us_alone for each in self._losses))
            self._ends_at = min(self._ends_at, now + _NOTICE_TIMEOUT * expects_notice)
            self._losses.clear()  # meeting the others, however late, will be no news
            self._loss_of.clear()
        elif has_restarted and len(loss.hosts) > 1:  # the others may still be on another side
            del loss.hosts[host], self._loss_of[host]
            loss.left_us_alone = False
        else:
            self._forget(loss)

    def hear_notice(self) -> None:
        """A merge notice says all that there is to say of the separations so far."""
        self._losses.clear()
        self._loss_of.clear()
        if self._ends_at > trio.current_time():
            self._ends_at = math.inf

    def hear_of_isolation(self) -> None:
        """The separation stays open for a while, as the host's clients have yet to hear of us."""
        self._ends_at = min(self._ends_at, trio.current_time() + _NOTICE_TIMEOUT)

    def _forget(self, loss: _Loss) -> None:
        self._losses.remove(loss)
        for host in loss.hosts:
            del self._loss_of[host]
