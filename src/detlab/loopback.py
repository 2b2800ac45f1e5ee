"""Keeps web pages away from the servers that detlab starts on this machine.

Listening on loopback stops other machines, but not a page in the user's own browser: it can send requests to
127.0.0.1, or point its own host name there and read the answers.
"""

import re

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

# With any port, since an SSH tunnel may use another.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", re.IGNORECASE)


class SameOriginOnly:
    """ASGI middleware that answers only the server's own pages, and programs other than browsers.

    Args:
        app: The application to guard. Its websockets are guarded too.

    Example:
        >>> uvicorn.run(SameOriginOnly(app), host="127.0.0.1")
    """

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] != "lifespan" and (reason := _refusal(Headers(scope=scope))):
            answer = PlainTextResponse(reason, 403) if scope["type"] == "http" else WebSocketClose(1008, reason)
        await answer(scope, receive, send)


def _refusal(headers: Headers) -> str | None:
    host = headers.get("host", "")
    if not _LOCAL_HOST.fullmatch(host):
        return "This server answers only under the names 127.0.0.1 and localhost."
    # A page that embeds an image or a frame sends no Origin. Following a link is allowed.
    embedded = (
        headers.get("sec-fetch-site") in ("cross-site", "same-site") and headers.get("sec-fetch-dest") != "document"
    )
    if embedded or headers.get("origin", f"http://{host}") != f"http://{host}":
        return "This server does not answer requests from other web pages."
    return None
