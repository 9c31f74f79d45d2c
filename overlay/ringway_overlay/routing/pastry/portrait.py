"""Pastry on the dashboard: a ring cut by digits, with each host's leaves and rows."""

from ringway_overlay.identity import SPACE
from ringway_overlay.link.contact import Contact
from ringway_overlay.routing.circle import clockwise
from ringway_overlay.routing.pastry.converged import LEAF_SECTIONS
from ringway_overlay.routing.pastry.table import PastryParameters
from ringway_overlay.routing.portrait import Portrait, leading_bits


class PastryPortrait(Portrait[PastryParameters]):
    layout = "prefixes"
    caption = (
        "The bands are the first digits of an id. A host knows its leaves on either side, and in "
        "row n one host for each digit that can follow its own first n."
    )

    @property
    def stride(self) -> int:
        return self.parameters.b

    def is_near(self, section: str) -> bool:
        return section in LEAF_SECTIONS

    def span(self, host: Contact, section: str) -> str | None:
        return None if self.is_near(section) else leading_bits(host.id, self._shared(section))

    def note(self, host: Contact, section: str, entry: Contact) -> str:
        if self.is_near(section):
            apart = min(clockwise(host.id, entry.id), clockwise(entry.id, host.id))
            return f"{apart / SPACE:.1%} away"
        shared = self._shared(section)
        return f"digit {int(leading_bits(entry.id, shared + self.stride)[shared:], 2):x}"

    def _shared(self, row: str) -> int:
        return int(row.removeprefix("row ")) * self.stride
