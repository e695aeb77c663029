"""Connects to a Ray cluster, or starts a local one that contacts nothing but loopback."""

from __future__ import annotations

import ipaddress
import os
import secrets
import site
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._common.network_utils import build_address
from ray._common.tls_utils import add_port_to_grpc_server
from ray._private import ray_constants
from ray._private.authentication_test_utils import reset_auth_token_state
from ray.serve._private import replica


@contextmanager
def cluster(address: str | None = None, **options: Any) -> Iterator[None]:
    """Connects to the cluster at `address`, or to a new one on this machine. `options` go to `ray.init`."""
    if ray.is_initialized():
        raise RuntimeError("this process is connected to Ray already")
    with ExitStack() as stack:
        if address is None or address == "local":
            _start_local(stack, options)
        else:
            stack.callback(ray.shutdown)
            ray.init(address, **options)
        yield


def keep_replica_on_loopback() -> None:
    """Ray Serve has each replica listen on every interface, even on a node whose address is loopback."""
    node = ray.util.get_node_ip_address()
    if ipaddress.ip_address(node).is_loopback:
        replica.add_port_to_grpc_server = lambda server, _: add_port_to_grpc_server(
            server, build_address(node, 0)
        )


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


def _start_local(stack: ExitStack, options: dict[str, Any]) -> None:
    """Holds for the version of Ray that pyproject.toml names. Read another's source before allowing it."""
    settings = {
        # Otherwise Ray finds its own address by aiming a socket at a public DNS server, and listens there.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray runs any code that it is sent, and the machine's other users can reach loopback too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    stack.callback(reset_auth_token_state)
    stack.enter_context(_environment(**settings))
    # This process has read those variables already, when it imported Ray.
    stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
    ray_constants.ENABLE_RAY_CLUSTER = False
    reset_auth_token_state()

    # Even with statistics off, the head asks the clouds' metadata addresses where it is, unless a file in
    # its home folder says. So Ray's own processes get such a folder, and its workers get the user's back.
    home = Path(__file__).with_name("home").joinpath("ray_bootstrap_config.yaml").resolve(strict=True).parent
    runtime_env = dict(options.get("runtime_env") or {})
    runtime_env["env_vars"] = {"HOME": str(Path.home()), **runtime_env.get("env_vars", {})}
    # A node that finds a TPU asks a metadata address about it too.
    resources = {**(options.get("resources") or {}), "TPU": 0}

    stack.callback(ray.shutdown, wait_for_processes=True)
    with _environment(HOME=str(home), PYTHONUSERBASE=site.getuserbase()):
        chosen = {"include_dashboard": False, **options, "runtime_env": runtime_env, "resources": resources}
        ray.init("local", **chosen)
