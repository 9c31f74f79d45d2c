"""Tenants' accounts: how much memory, work and forwarding each tenant's clients may use. Pure.

Hosts have no account. Work is in seconds of processor time.
"""

from collections.abc import Callable
from typing import NamedTuple

from ringway_overlay.access import GrantId
from ringway_overlay.limits.quota import Quota
from ringway_overlay.limits.token_bucket import TokenBucket

SHARE = 128 << 20  # bytes of each of the three kinds of stream memory, for one tenant
SHARES = 4  # how many shares all tenants may hold together

WORK_RATE, WORK_BURST = 0.5, 1.0  # a tenant's seconds of work: each second, and at once
CALL_COST = 100e-6  # seconds of work that any call is charged
LINK_CALL_RATE, LINK_CALL_BURST = 4000, 8000  # one link's calls: each second, and at once

FORWARD_RATE, FORWARD_BURST = 20_000, 20_000  # datagrams forwarded for a tenant, likewise
# Forwarded handshakes, and requests to punch a hole: each costs its receiver far more.
INTRODUCTION_RATE, INTRODUCTION_BURST = 200, 1000

# Refusing takes time too. Past this rate, a refused link's datagrams are dropped for MUTE_TIME.
REFUSAL_RATE, REFUSAL_BURST = 1000, 10_000
MUTE_TIME = 0.5  # seconds

OVER_RATE = "the peer is busy: this ticket's clients are over their rate of calls"
_OVER_SHARE = "the peer is busy: this ticket's clients hold their whole share of its streams"


class Priority(NamedTuple):
    """How near to its tenant's limits a stream may still be opened."""

    portion: float
    debt: float


LASTING = Priority(portion=0.75, debt=0.0)
ORDINARY = Priority(portion=0.875, debt=0.0)
VITAL = Priority(portion=1.0, debt=2.0)

_MIN_ACCOUNTS_TO_SWEEP = 8  # fewer accounts are not worth a sweep


class Account:
    """One tenant's token buckets."""

    __slots__ = ("forwards", "introductions", "links", "refusals", "refused_reply_sizes", "work")

    def __init__(self, now: float) -> None:
        self.work = TokenBucket(WORK_RATE, WORK_BURST, now)
        self.refusals = TokenBucket(REFUSAL_RATE, REFUSAL_BURST, now)
        self.forwards = TokenBucket(FORWARD_RATE, FORWARD_BURST, now)
        self.introductions = TokenBucket(INTRODUCTION_RATE, INTRODUCTION_BURST, now)
        self.links = 0
        self.refused_reply_sizes: dict[str, int] = {}  # by method, for replies that found no room

    def owes_nothing(self, now: float) -> bool:
        return all(each.is_full(now) for each in (self.work, self.forwards, self.introductions))


class TenantAccounts:
    """Every tenant's account, and the quotas of stream memory that the tenants share."""

    def __init__(self, clock: Callable[[], float], on_refusal: Callable[[], None]) -> None:
        self.clock = clock
        self.on_refusal = on_refusal
        self.streams = Quota(SHARE, SHARES * SHARE)  # open streams, with their requests
        self.incoming = Quota(SHARE, SHARES * SHARE)  # large messages, and what is read ahead
        self.outgoing = Quota(SHARE, SHARES * SHARE)  # sent bytes, until they are acknowledged
        self._accounts: dict[GrantId, Account] = {}
        self._sweep_at = _MIN_ACCOUNTS_TO_SWEEP

    def account(self, tenant: GrantId) -> Account:
        if not (account := self._accounts.get(tenant)):
            if len(self._accounts) >= self._sweep_at:
                self._sweep()
            account = self._accounts[tenant] = Account(self.clock())
        return account

    def _sweep(self) -> None:
        """An account outlasts its links until it owes nothing, or dialling again would clear it."""
        now = self.clock()
        self._accounts = {
            tenant: account
            for tenant, account in self._accounts.items()
            if account.links or not account.owes_nothing(now)
        }
        self._sweep_at = _MIN_ACCOUNTS_TO_SWEEP + 2 * len(self._accounts)


class LinkMeter:
    """Charges the use of one client's link to its tenant's account."""

    __slots__ = ("_rpc", "account", "accounts", "muted_until", "tenant")

    def __init__(self, accounts: TenantAccounts, tenant: GrantId) -> None:
        self.accounts = accounts
        self.tenant = tenant
        self.account = accounts.account(tenant)
        self.account.links += 1
        self.muted_until = 0.0
        self._rpc = TokenBucket(LINK_CALL_RATE, LINK_CALL_BURST, accounts.clock())

    @property
    def work_left(self) -> float:
        return self.account.work.level(self.accounts.clock())

    def objection(self, priority: Priority) -> str | None:
        """Why no stream of this priority may be opened now, or None if one may."""
        now, debt = self.accounts.clock(), priority.debt
        if self.account.work.level(now) <= -debt or self._rpc.level(now) * CALL_COST <= -debt:
            return OVER_RATE
        return (
            None if self.accounts.streams.allows(self.tenant, 0, priority.portion) else _OVER_SHARE
        )

    def count_calls(self, count: int) -> None:
        now = self.accounts.clock()
        self._rpc.spend(count, now)
        self.account.work.spend(count * CALL_COST, now)

    def spend(self, seconds: float) -> None:
        self.account.work.spend(seconds, self.accounts.clock())

    def may_forward(self) -> bool:
        return self.account.forwards.take(self.accounts.clock())

    def may_introduce(self) -> bool:
        return self.account.introductions.take(self.accounts.clock())

    def count_refusal(self) -> None:
        self.accounts.on_refusal()
        if not self.account.refusals.take(now := self.accounts.clock()):
            self.muted_until = now + MUTE_TIME

    def close(self) -> None:
        self.account.links -= 1
