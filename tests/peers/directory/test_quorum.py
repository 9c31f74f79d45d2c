import pytest
from msgspec.structs import replace

from ringway.directory.protocol import HolderStatus
from ringway.directory.quorum import Completeness, assess, has_majority


def round_of(hosts):
    """Hosts by rank: Veteran, Newcomer, Amnesiac, Silent, or Dead and known only as a rival."""
    dead = [rank for rank, kind in enumerate(hosts) if kind == "D"]
    ranked = [rank for rank in range(len(hosts)) if rank not in dead]
    replies = {
        rank: HolderStatus(dead, warm=kind == "V", restarted=kind == "A")
        for rank, kind in enumerate(hosts)
        if kind in "VNA"
    }
    return ranked, replies


@pytest.mark.parametrize("hosts", ["VVV", "VVS", "SVV", "AVV", "DVVV", "NVV", "NNNSNVV", "VVSS"])
def test_two_veterans_with_at_most_one_loss_before_them_have_seen_every_lease(hosts):
    assert assess(*round_of(hosts), all_hosts=False) is Completeness.COMPLETE


@pytest.mark.parametrize("hosts", ["SSV", "AAV", "VASV", "DDVVV", "DAVV"])
def test_two_losses_leave_doubt(hosts):
    assert assess(*round_of(hosts), all_hosts=True) is Completeness.DOUBTFUL


def test_a_holder_that_has_been_cut_off_counts_as_a_loss():
    ranked, replies = round_of("VSV")
    replies[0] = replace(replies[0], cut_off=True)
    assert assess(ranked, replies, all_hosts=False) is Completeness.DOUBTFUL


def test_a_former_holder_that_restarted_counts_as_a_loss_wherever_it_ranks_now():
    ranked, replies = round_of("VVAA")
    replies[0] = replace(replies[0], contenders=[2, 3])
    assert assess(ranked, replies, all_hosts=True) is Completeness.DOUBTFUL


@pytest.mark.parametrize("hosts", ["NNN", "NNV", "VNS"])
def test_newcomers_call_for_a_wider_reading(hosts):
    assert assess(*round_of(hosts), all_hosts=False) is Completeness.TOO_NARROW


@pytest.mark.parametrize(
    ("hosts", "complete"), [("N", True), ("NNN", True), ("VD", True), ("A", False), ("ND", False)]
)
def test_reading_every_host_is_complete_unless_the_only_copy_may_be_lost(hosts, complete):
    assert (assess(*round_of(hosts), all_hosts=True) is Completeness.COMPLETE) == complete


@pytest.mark.parametrize(
    ("hosts", "stored"), [("V", True), ("VS", False), ("NSA", True), ("SSVVV", False)]
)
def test_a_lease_is_stored_at_a_majority_of_the_first_three(hosts, stored):
    assert has_majority(*round_of(hosts)) == stored
