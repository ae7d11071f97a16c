"""The FastAPI app."""

import asyncio
import time
from collections.abc import Callable

from fastapi import FastAPI
from fastapi.responses import JSONResponse, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from webhook.admission.metrics import Metrics
from webhook.admission.reviewer import NotAReview, Reviewer

# The API server takes bodies of up to 3 MiB, and a review holds two objects.
MAX_BODY_BYTES = 8 << 20
BODY_SECONDS = 30  # no API server waits longer for a webhook

_JSON = (b"content-type", b"application/json")


class _Refusal(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Reviews:
    """Answers reviews ahead of FastAPI's routing, which would cost as much as the decision does."""

    def __init__(self, app: ASGIApp, reviewer: Reviewer, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics
        self._handlers = {"/mutate": reviewer.mutate, "/validate": reviewer.validate}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        handler = self._handlers.get(scope.get("path", ""))
        if handler is None:
            return await self._app(scope, receive, send)
        try:
            body = await _read_body(scope, receive)
            started = time.perf_counter()
            reply = handler(body)
        except (_Refusal, NotAReview) as error:
            code = error.code if isinstance(error, _Refusal) else 400
            self._metrics.refused.labels(code).inc()
            return await JSONResponse({"detail": str(error)}, code, {"allow": "POST"})(scope, receive, send)
        self._metrics.seconds[scope["path"]].observe(time.perf_counter() - started)
        headers = [_JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        return await send({"type": "http.response.body", "body": reply})


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    if scope["method"] != "POST":
        raise _Refusal(405, "POST an AdmissionReview")
    for name, value in scope["headers"]:
        if name == b"content-length":
            _check_size(int(value))
    chunks, size = [], 0
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while True:
                message = await receive()
                chunks.append(message.get("body", b""))
                _check_size(size := size + len(chunks[-1]))
                if not message.get("more_body"):
                    return b"".join(chunks)
    except TimeoutError:
        raise _Refusal(408, f"the body took more than {BODY_SECONDS} s") from None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise _Refusal(413, f"a review may be {MAX_BODY_BYTES >> 20} MiB at most")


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
