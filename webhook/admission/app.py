"""The FastAPI app."""

import time
from collections.abc import Callable

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from webhook.admission.bodies import Bodies, Refusal
from webhook.admission.metrics import Metrics
from webhook.admission.reviewer import NotAReview, Reviewer

_JSON = (b"content-type", b"application/json")


class Reviews:
    """Answers reviews ahead of FastAPI's routing, which would cost as much as the decision does."""

    def __init__(self, app: ASGIApp, reviewer: Reviewer, metrics: Metrics) -> None:
        self._app = app
        self._bodies = Bodies()
        self._metrics = metrics
        self._handlers = {"/mutate": reviewer.mutate, "/validate": reviewer.validate}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handlers.get(scope.get("path", ""))
        if handler is None:
            return await self._app(scope, receive, send)
        try:
            body = await self._bodies.read(scope, receive)
            started = time.perf_counter()
            reply = handler(body)
        except (Refusal, NotAReview) as error:
            code = error.code if isinstance(error, Refusal) else 400
            self._metrics.refused.labels(code).inc()
            return await JSONResponse({"detail": str(error)}, code, {"allow": "POST"})(scope, receive, send)
        self._metrics.seconds[scope["path"]].observe(time.perf_counter() - started)
        headers = [_JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": reply})


def create_app(reviewer: Reviewer, metrics: Metrics, readiness: Callable[[], tuple[bool, object]]) -> FastAPI:
    app = FastAPI(openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False})
    app.add_middleware(Reviews, reviewer, metrics)

    @app.get("/healthz")
    async def healthz() -> Response:
        return JSONResponse({"alive": True})

    @app.get("/readyz")
    async def readyz() -> Response:
        ready, details = readiness()
        return JSONResponse(details, 200 if ready else 503)

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app
