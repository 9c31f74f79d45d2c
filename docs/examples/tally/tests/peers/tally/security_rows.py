import itertools

from ringway.inspection import Internals
from ringway.tally.protocol import AddItem, key_of
from tests.peers.security.rows import scoped


def add_at_owner(scene):
    """Any other host would only redirect the request."""
    geometry = Internals(scene.peer).router.geometry
    names = (f"t.{n}" for n in itertools.count())
    owned = (name for name in names if not any(geometry.next_hops(key_of(name), None, ())))
    return AddItem(next(owned), b"an item")


ROWS = [scoped("tally.add", add_at_owner, "tally:t.*", "tally:u.*")]
