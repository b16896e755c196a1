"""MLflow's web application, restricted to users who have the link that `memcart ui` prints.

The link holds a token, which a cookie carries from the first request on, as in Jupyter. MLflow's
server finds `create_app` through the entry point in pyproject.toml.
"""

import os
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from memcart.tracking.mlflow_server import HEALTH_PATH, TOKEN_VARIABLE


def create_app() -> ASGIApp:
    from mlflow.server.fastapi_app import app

    return require_token(app, os.environ[TOKEN_VARIABLE])


def require_token(app: ASGIApp, token: str) -> ASGIApp:
    """Wrap `app` so that every request but the health check must carry `token`."""

    async def guarded_app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] == HEALTH_PATH:
            return await app(scope, receive, send)
        request = HTTPConnection(scope)
        cookie = f"memcart-{scope['server'][1]}"  # Browsers share cookies between ports.
        offered = request.query_params.get("token") or request.cookies.get(cookie, "")
        if not secrets.compare_digest(offered.encode(), token.encode()):
            refusal = PlainTextResponse("Open the link that `memcart ui` has printed.\n", 403)
            return await refusal(scope, receive, send)

        async def send_with_cookie(message: Message) -> None:
            if message["type"] == "http.response.start":
                value = f"{cookie}={token}; HttpOnly; Path=/; SameSite=Lax"
                MutableHeaders(scope=message).append("set-cookie", value)
            await send(message)

        return await app(scope, receive, send_with_cookie)

    return guarded_app
