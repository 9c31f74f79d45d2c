"""Services and stubs."""

from collections.abc import Callable
from typing import Any

import ringway
from ringway.bridge.calls import ThreadHandler, passing_deadline_on
from ringway.bridge.handles import BaseService
from ringway.bridge.mirror import Handle
from ringway.bridge.steps import block_on
from ringway.sync.base import Block, blocking


class Service(Block[ringway.Service], BaseService[ThreadHandler]):
    """Once its `with` is entered, any call that is made afterwards can find it.

    Leaving normally or by `sys.exit` waits for its handlers. Otherwise they end by themselves.
    """

    serve_forever = blocking(ringway.Service.serve_forever)

    async def _leave(self, error: BaseException | None) -> None:
        await super()._leave(error)
        if error is None:
            await self._handler.wait_until_idle()  # for those whose callers have gone


class Stub(Handle[ringway.Stub]):
    """Stands for a served object: `stub.add(1, b=2)` calls its method `add`."""

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(f"{method!r} is not public, and so is not served")
        remote = getattr(self._inner, method)

        def invoke(*args: object, **kwargs: object) -> Any:
            return block_on(self._portal.run(passing_deadline_on(lambda: remote(*args, **kwargs))))

        return invoke
