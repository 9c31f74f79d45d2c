"""The memory that all requests in flight may hold between them."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_HELD = 256 << 20
_UNCHARGED_SIZE = 64 << 10  # of each request, so that large requests cannot shut out small ones
_SCOPE_KEY = "ringway.share"


class MemoryBudget:
    """ASGI middleware that frees what a request has held, once the request is answered."""

    def __init__(self, app: ASGIApp) -> None:
        self.held = 0
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        share = scope[_SCOPE_KEY] = _Share(self)
        try:
            await self._app(scope, receive, send)
        finally:
            self.held -= share.charged


class _Share:
    def __init__(self, budget: MemoryBudget) -> None:
        self.charged = 0
        self._budget = budget
        self._size = 0

    def grow(self, size: int) -> None:
        """Refuse rather than wait: requests that each waited for more memory could deadlock."""
        self._size += size
        more = max(0, self._size - _UNCHARGED_SIZE) - self.charged
        if self._budget.held + more > MAX_HELD:
            message = "the server holds too many large requests: send this one again soon"
            raise HTTPException(429, message, {"Retry-After": "1"})
        self._budget.held += more
        self.charged += more


def hold(request: Request, size: int) -> None:
    """Count so many bytes until the request has been answered."""
    request.scope[_SCOPE_KEY].grow(size)
