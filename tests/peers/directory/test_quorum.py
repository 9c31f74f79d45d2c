import pytest
from msgspec.structs import replace

from ringway.directory.protocol import HolderStatus
from ringway.directory.quorum import Completeness, assess, has_majority


def round_of(hosts):
    """Hosts by rank: Warm, Newcomer, Restarted, Silent, or Dead and known only as a contender."""
    dead = [rank for rank, kind in enumerate(hosts) if kind == "D"]
    ranked = [rank for rank in range(len(hosts)) if rank not in dead]
    replies = {
        rank: HolderStatus(dead, warm=kind == "W", restarted=kind == "R")
        for rank, kind in enumerate(hosts)
        if kind in "WNR"
    }
    return ranked, replies


@pytest.mark.parametrize("hosts", ["WWW", "WWS", "SWW", "RWW", "DWWW", "NWW", "NNNSNWW", "WWSS"])
def test_two_warm_hosts_with_at_most_one_loss_before_them_have_seen_every_lease(hosts):
    assert assess(*round_of(hosts), all_hosts=False) is Completeness.COMPLETE


@pytest.mark.parametrize("hosts", ["SSW", "RRW", "WRSW", "DDWWW", "DRWW"])
def test_two_losses_leave_doubt(hosts):
    assert assess(*round_of(hosts), all_hosts=True) is Completeness.DOUBTFUL


def test_a_holder_that_has_been_cut_off_counts_as_a_loss():
    ranked, replies = round_of("WSW")
    replies[0] = replace(replies[0], cut_off=True)
    assert assess(ranked, replies, all_hosts=False) is Completeness.DOUBTFUL


def test_a_former_holder_that_restarted_counts_as_a_loss_wherever_it_ranks_now():
    ranked, replies = round_of("WWRR")
    replies[0] = replace(replies[0], contenders=[2, 3])
    assert assess(ranked, replies, all_hosts=True) is Completeness.DOUBTFUL


@pytest.mark.parametrize("hosts", ["NNN", "NNW", "WNS"])
def test_newcomers_call_for_a_wider_reading(hosts):
    assert assess(*round_of(hosts), all_hosts=False) is Completeness.TOO_NARROW


@pytest.mark.parametrize(
    ("hosts", "complete"), [("N", True), ("NNN", True), ("WD", True), ("R", False), ("ND", False)]
)
def test_reading_every_host_is_complete_unless_the_only_copy_may_be_lost(hosts, complete):
    assert (assess(*round_of(hosts), all_hosts=True) is Completeness.COMPLETE) == complete


@pytest.mark.parametrize(
    ("hosts", "stored"), [("W", True), ("WS", False), ("NSR", True), ("SSWWW", False)]
)
def test_a_lease_is_stored_at_a_majority_of_the_first_three(hosts, stored):
    assert has_majority(*round_of(hosts)) == stored
