"""A model as an application of Ray Serve.

Front ends read and write HTTP, and replicas run the model. They are apart so that parsing does not hold up a
device, and so that a request whose replica dies can be sent to another.
"""

from __future__ import annotations

import asyncio
import ipaddress
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray import serve
from ray.serve.context import _get_global_client
from ray.serve.exceptions import BackPressureError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from .. import _library as c
from ._batching import Batcher, Tensors
from ._cluster import keep_replica_on_loopback
from ._model import SharedModel
from ._protocol import JSON_LENGTH, Protocol, Refusal

MAX_REQUEST_BYTES = 64 << 20
TIMEOUT = 60.0
# Requests that may wait at each proxy and at each front end. More are refused, or memory would have no bound.
_MAX_QUEUED = 256
_MODEL_PATH = re.compile(r"/v2/models/([^/]+)(?:/versions/([^/]+))?(/ready|/infer)?")


class Replica:
    def __init__(self, model: SharedModel, timeout: float) -> None:
        keep_replica_on_loopback()
        self._batcher = Batcher(model.open(), model.max_batch_size, timeout)
        self._run.set_max_batch_size(model.max_batch_size)

    # A batch is whatever arrived during the last run, so a request to an idle replica waits for nothing.
    @serve.batch(max_batch_size=1, batch_wait_timeout_s=0)  # type: ignore[untyped-decorator]
    async def _run(self, requests: list[Tensors]) -> list[Tensors | str]:
        answers = await asyncio.to_thread(self._batcher.run, requests)
        return [str(answer) if isinstance(answer, RuntimeError) else answer for answer in answers]

    async def __call__(self, request: Tensors) -> Any:
        """The results, or the message of the run's error."""
        return await self._run(request)


class FrontEnd:
    def __init__(self, replicas: Any, protocol: Protocol, max_request_bytes: int) -> None:
        keep_replica_on_loopback()
        self._replicas, self._protocol, self._max_request_bytes = replicas, protocol, max_request_bytes

    async def __call__(self, request: Request) -> Response:
        try:
            return await self._route(request)
        except Refusal as refusal:
            return JSONResponse({"error": str(refusal)}, refusal.status)

    async def _route(self, request: Request) -> Response:
        path, name = request.scope["path"].rstrip("/"), self._protocol.name
        found = _MODEL_PATH.fullmatch(path)
        if found and (found[1] != name or found[2] not in (None, "1")):
            raise Refusal(f"the only model here is {name}, at version 1", 404)
        match request.method, (found[3] or "/metadata") if found else path:
            case "POST", "/infer":
                return await self._infer(request)
            case "GET", "/metadata":
                return JSONResponse(self._protocol.metadata())
            case "GET", "/ready":
                return JSONResponse({"name": name, "ready": True})
            case "GET", "/v2/health/live" | "/v2/health/ready":
                return JSONResponse({path.rpartition("/")[2]: True})
            case "GET", "/v2":
                extensions = ["binary_tensor_data"]
                return JSONResponse({"name": "migraphx", "version": c.version(), "extensions": extensions})
        raise Refusal(f"there is no {request.method} {path}; try POST /v2/models/{name}/infer", 404)

    async def _body(self, request: Request) -> bytes:
        if request.headers.get("Content-Encoding", "identity") != "identity":
            raise Refusal("a compressed request is not supported", 415)
        too_large = Refusal(f"the request is larger than the limit of {self._max_request_bytes} bytes", 413)
        if int(request.headers.get("Content-Length", 0)) > self._max_request_bytes:
            raise too_large
        chunks, size = [], 0
        async for chunk in request.stream():
            size += len(chunk)
            if size > self._max_request_bytes:
                raise too_large
            chunks.append(chunk)
        return b"".join(chunks)

    async def _infer(self, request: Request) -> Response:
        asked, inputs = self._protocol.read(await self._body(request), request.headers.get(JSON_LENGTH))
        body, json_length = self._protocol.write(asked, await self._results(inputs))
        if json_length is None:
            return Response(body, media_type="application/json")
        return Response(body, headers={JSON_LENGTH: str(json_length)}, media_type="application/octet-stream")

    async def _results(self, inputs: Tensors) -> Tensors:
        # A run changes nothing, so it can be repeated. It may be what killed the replica, so only once.
        for _ in range(2):
            try:
                answer: Tensors | str = await self._replicas.remote(inputs)
            except ray.exceptions.RayActorError:
                continue
            except BackPressureError:
                raise Refusal("too many requests are waiting; try again later", 503) from None
            if isinstance(answer, str):
                raise Refusal(answer)
            return answer
        raise Refusal("two replicas died while they had this request", 503)


def application(
    model: SharedModel,
    *,
    name: str | None = None,
    max_request_bytes: int = MAX_REQUEST_BYTES,
    timeout: float = TIMEOUT,
) -> Any:
    """For `ray.serve.run`. It answers under /v2, and stops a run after `timeout` seconds."""
    name = model.name if name is None else name
    if not name or "/" in name:
        raise ValueError(f"{name!r} cannot be a part of a URL; choose another name for the model")
    if max_request_bytes < 1 or not timeout > 0:
        raise ValueError("max_request_bytes and timeout must be above 0")
    protocol = Protocol(name, model.inputs, model.outputs)
    # One batch fills while another runs.
    in_flight = 2 * model.max_batch_size + 2
    common = {
        "num_replicas": model.replicas,
        "max_queued_requests": _MAX_QUEUED,
        "logging_config": {"enable_access_log": False},
    }
    replicas = serve.deployment(
        Replica, ray_actor_options=model.resources, max_ongoing_requests=in_flight, **common
    )
    front_ends = serve.deployment(
        FrontEnd, ray_actor_options={"num_cpus": 0}, max_ongoing_requests=2 * in_flight, **common
    )
    return front_ends.bind(replicas.bind(model, timeout), protocol, max_request_bytes)


@contextmanager
def serving(
    model: SharedModel, *, host: str = "127.0.0.1", port: int = 8000, **options: Any
) -> Iterator[None]:
    """Serves `model` until the block ends. `options` go to `application`.

    On loopback the head node listens. On any other address, so does each node that has a replica.
    """
    served, name = application(model, **options), f"migraphx-{options.get('name') or model.name}"
    is_loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    running = _get_global_client(raise_if_no_controller_running=False)
    if running and (running.http_config.host, running.http_config.port) != (host, port):
        # Ray would only warn, and expose the model there.
        raise RuntimeError(
            f"Ray Serve listens on {running.http_config.host}:{running.http_config.port} in this cluster; "
            "give that host and port to serve the model there"
        )
    if running and name in serve.status().applications:
        raise RuntimeError(f"this cluster serves {name} already")
    try:
        if running is None:
            serve.start("HeadOnly" if is_loopback else "EveryNode", {"host": host, "port": port})
        serve.run(served, name=name, route_prefix="/v2")
        yield
    finally:
        applications = serve.status().applications
        if running is None and applications.keys() <= {name}:
            serve.shutdown()
        elif name in applications:
            serve.delete(name)
