"""Random inputs, so that no operation sees the same one twice, or only one shape."""

import string
from random import Random

from ringway_tools.bench.interfaces.client import Attributes

# Among them are some that a URL, a shell or JSON must escape, and some of several bytes in UTF-8.
_LETTERS = string.ascii_letters * 4 + string.digits + ' %&?#"\\' + "éßж中🙂"


class Inputs:
    def __init__(self, seed: int) -> None:
        self._random = Random(seed)

    def value(self, size: int) -> bytes:
        """Of that size on average. It does not compress."""
        return self._random.randbytes(self._random.randint(size * 3 // 4, size * 5 // 4))

    def key(self) -> str:
        return "/".join(self._text(6, 20) for _ in range(self._random.randint(1, 3)))

    def one_of(self, keys: list[str]) -> str:
        return self._random.choice(keys)

    def events(self, count: int) -> list[Attributes]:
        """Of about 200 bytes each as JSON, and numbered from 0 by `n`."""
        return [self._event(n) for n in range(count)]

    def _event(self, n: int) -> Attributes:
        random = self._random
        optional = {
            "price": round(random.uniform(0, 1000), 2),
            "paid": random.random() < 0.5,
            "note": None,
            "tags": [self._text(3, 8) for _ in range(random.randint(0, 4))],
            "at": {"x": random.random(), "y": random.randint(-(2**40), 2**40)},
        }
        some = random.sample(list(optional.items()), random.randint(1, len(optional)))
        return {"n": n, "text": self._text(10, 160), **dict(some)}

    def _text(self, least: int, most: int) -> str:
        return "".join(self._random.choices(_LETTERS, k=self._random.randint(least, most)))
