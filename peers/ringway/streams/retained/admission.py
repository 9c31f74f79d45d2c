"""What the leader of the retained events' group checks in a request, and adds to it."""

from typing import Any

from msgspec.structs import replace

from ringway.content import Pattern, Selector
from ringway.permissions import Permission
from ringway.pubsub import PUB, SUB, quotas
from ringway.pubsub.protocol import Origin
from ringway.service import HostContext
from ringway.streams.commands import Attestation, Import, ReadPiece, Upload
from ringway.streams.definition import wall_microseconds
from ringway.streams.hosting.admission import check_new_events, require
from ringway.streams.hosting.imports import ImportGate, is_importers
from ringway.streams.machine.stream import SEARCH_TIME
from ringway.streams.retained import commands
from ringway_overlay.access import HOST
from ringway_overlay.link import Remote

# Seconds that a tenant is charged.
_COST_PER_EVENT = 30e-6
_COST_OF_A_SEARCH = SEARCH_TIME / 10

_EVERYTHING = Selector.parse(">")


async def admit_retained(
    context: HostContext, gate: ImportGate, caller: Remote, group: str, request: Any
) -> Any:
    budgets, tenant = context.budgets, caller.chain.tenant
    if not is_importers(caller, request):
        await gate.pass_retained()
    match request:
        case Import():
            require(caller, HOST)
            for each in request.batches:
                each.batch.contents()  # which the state machine must be able to decode
        case commands.Retain():
            events, _ = check_new_events(request.events, caller, budgets)
            await budgets.afford(tenant, len(request.events) * _COST_PER_EVENT)
            attestation = Attestation(Origin.of(caller), wall_microseconds(context.world))
            limiting = Permission.shown(caller.chain, PUB, budgets).limiting(_EVERYTHING)
            return commands.Retain(events, attestation, limiting)
        case commands.RetainedSearch():
            await budgets.afford(
                tenant, _COST_OF_A_SEARCH + quotas.reading_cost_of(request.interest)
            )
            right, selector = (
                PUB if isinstance(request, commands.Clear) else SUB,
                request.interest.selector(),
            )
            (permission := Permission.shown(caller.chain, right, budgets)).require_pattern(
                selector.pattern
            )
            return replace(request, limiting=permission.limiting(selector))
        case commands.AwaitRetained():
            Permission.shown(caller.chain, SUB, budgets).require_pattern(
                Pattern.parse(request.pattern)
            )
        case Upload():
            require(caller, PUB)
        case ReadPiece():
            require(caller, SUB)
    return request
