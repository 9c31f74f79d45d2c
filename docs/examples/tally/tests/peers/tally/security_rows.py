import itertools

from ringway.inspection import Internals
from ringway.tally.protocol import AddItem, key_of
from tests.peers.security.rows import scoped


def add_at_owner(scene):
    """Any other host would only redirect the request."""
    owns = Internals(scene.peer).router.geometry.owns
    names = (f"t.{n}" for n in itertools.count())
    return AddItem(next(name for name in names if owns(key_of(name), ())), b"an item")


ROWS = [scoped("tally.add", add_at_owner, "tally:t.*", "tally:u.*")]
