"""Who holds a key: views of its holders, the size of their majorities, and reaching one of them."""

from ringway.placement.census import MAX_COPIES, Census
from ringway.placement.guesses import Guesses
from ringway.placement.locator import PATIENCE, Elsewhere, Locator
from ringway.placement.majorities import gather
from ringway.placement.view import View, has_majority_of_latest, majority

__all__ = [
    "MAX_COPIES",
    "PATIENCE",
    "Census",
    "Elsewhere",
    "Guesses",
    "Locator",
    "View",
    "gather",
    "has_majority_of_latest",
    "majority",
]
