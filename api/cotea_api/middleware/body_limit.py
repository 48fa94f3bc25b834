"""Gives a body that is too large the same kind of answer as any other error."""

from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cotea_api.errors import ApiError, error_response


def takes_upload(path: str) -> bool:
    """Whether the route's size limit is that of uploads, and not that of other bodies."""
    return path.endswith(("/datasets", "/models"))


class JsonBodyLimit:
    """Replaces the plain-text 413 that Starlette sends, past every exception handler, with JSON."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            limit = scope.get(MAX_BODY_SIZE_SCOPE_KEY)
            if limit and message["type"] == "http.response.start" and message["status"] == 413:
                is_replaced = True
                kind = "UPLOAD" if takes_upload(scope["path"]) else "BODY"
                remedy = f"Send less at a time, or raise COTEA_MAX_{kind}_SIZE."
                error = ApiError(413, "too_large", f"The body is over {limit:,} bytes. {remedy}")
                await error_response(error)(scope, receive, send)
            elif not is_replaced:
                await send(message)

        await self._app(scope, receive, send_or_replace)
