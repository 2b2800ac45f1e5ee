"""The process that serves the FiftyOne app: `python -m detlab.data.browse.server DATASET PORT`."""

import os
import sys
from collections.abc import Set

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from detlab.data.mongodb import LOOPBACK
from detlab.loopback import SameOriginOnly


class ListedMediaOnly:
    """ASGI middleware that limits `/media` to these files. FiftyOne itself serves any file that the user can read."""

    def __init__(self, app: ASGIApp, files: Set[str]) -> None:
        self.app, self.files = app, files

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        is_media = scope["type"] == "http" and scope["path"].strip("/") == "media"
        if is_media and Request(scope).query_params.get("filepath") not in self.files:
            answer = PlainTextResponse("This file is not an image of the dataset.", 403)
        await answer(scope, receive, send)


def main(dataset: str, port: str) -> None:
    # As FiftyOne's own script does, before anything of it is imported.
    os.environ.pop("FIFTYONE_DISABLE_SERVICES", None)
    os.environ["FIFTYONE_SERVER"] = "1"
    import fiftyone
    from fiftyone.server.main import app, start_server

    app.add_middleware(ListedMediaOnly, files=frozenset(fiftyone.load_dataset(dataset).values("filepath")))
    app.add_middleware(SameOriginOnly)
    # Left to itself, FiftyOne listens on every interface when it finds itself in a container.
    start_server(int(port), LOOPBACK)


if __name__ == "__main__":
    main(*sys.argv[1:])
