"""Both stages on a real cluster of two nodes, with a worker killed while it has work."""

import http.client
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray
import tritonclient.http as triton
from ray._private.node import Node
from ray._private.parameter import RayParams
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

import migraphx.ray
from onnx_text import assert_matches
from served_model import expected, feeds

LIMIT = 100_000


@pytest.fixture(scope="module")
def model(path):
    store = {"object_store_memory": 200 << 20}
    with migraphx.ray.cluster(num_cpus=1, num_gpus=0, **store):
        # `ray start` will not join a cluster that is kept on loopback.
        head = ray.get_runtime_context().gcs_address
        sizes = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, **store}
        ports = {"node_manager_port": 0, "min_worker_port": 0, "max_worker_port": 0}
        second = Node(RayParams(gcs_address=head, include_log_monitor=False, **sizes, **ports), head=False)
        try:
            wait_for(lambda: ray.cluster_resources()["CPU"] == 2)
            yield migraphx.ray.SharedModel(path, max_batch_size=8)
        finally:
            second.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


def workers(title):
    """This process's descendants with that title, which Ray gives its workers."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] * (title in " ".join(process.cmdline()))
        except psutil.Error:
            continue
    return found


def test_there_is_a_replica_for_each_set_of_cores(model, path):
    assert (model.target, model.threads, model.replicas) == ("cpu", 1, 2)
    for options in ({"threads": 2}, {"replicas": 3}, {"target": "gpu"}):
        with pytest.raises(ValueError, match="has room for"):
            migraphx.ray.SharedModel(path, **options)


def test_workers_have_the_users_home(model):
    assert ray.get(ray.remote(lambda: Path.home()).remote()) == Path.home()


def test_a_failed_compile_gives_its_own_error(model, path):
    with pytest.raises(RuntimeError, match=r"^[^\n]*Unknown precision"):
        migraphx.ray.SharedModel(path, precision="int3")


def test_a_dataset_gets_every_result_once_though_a_worker_dies(model, tmp_path):
    count, gate = 640, tmp_path / "gate"
    inputs = [feeds(seed) for seed in range(count)]

    def rows(batch):
        while batch["id"][0] >= count // 2 and not gate.exists():
            time.sleep(0.1)
        columns = {name: [inputs[seed][name][0] for seed in batch["id"]] for name in ("ids", "gain")}
        return batch | columns

    # Asking for a share of a core keeps this stage out of the replicas' processes.
    dataset = ray.data.range(count, override_num_blocks=10).map_batches(rows, num_cpus=0.5)
    found = []
    for batch in migraphx.ray.predict(dataset, model).iter_batches(batch_size=None, prefetch_batches=0):
        if not found:
            victim, _ = wait_for(lambda: len(both := workers("MapBatches(Predictor)")) == 2 and both)
            # Stopped, it is given rows that it never finishes.
            victim.suspend()
            gate.touch()
            threading.Timer(3, victim.kill).start()
        found += zip(batch["id"], batch["pooled"], batch["each"], strict=True)
    victim.wait(10)
    assert sorted(seed for seed, *_ in found) == list(range(count))
    for seed, pooled, each in found:
        assert_matches([pooled[None], each[None]], expected(inputs[seed]))


def test_a_dataset_may_hold_plain_lists(model):
    items = [{"ids": [1, 2], "gain": [0.5]}, {"ids": [3, 4, 5], "gain": [2.0]}]
    rows = migraphx.ray.predict(ray.data.from_items(items), model, outputs=["pooled"]).take_all()
    assert [set(row) for row in rows] == [{"ids", "gain", "pooled"}] * 2
    for row in rows:
        wanted = expected({"ids": [row["ids"]], "gain": np.float32([row["gain"]])})
        assert_matches([row["pooled"][None]], wanted[:1])
    with pytest.raises(ValueError, match="no output named y"):
        migraphx.ray.predict(ray.data.from_items(items), model, outputs=["y"])


@pytest.fixture(scope="module")
def server(model, port):
    with migraphx.ray.serving(model, port=port, max_request_bytes=LIMIT):
        yield f"127.0.0.1:{port}"


def infer(server, inputs, binary=True):
    given = [
        triton.InferInput(name, x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x, binary)
        for name, x in inputs.items()
    ]
    asked = None if binary else [triton.InferRequestedOutput(name, False) for name in ("each", "pooled")]
    with triton.InferenceServerClient(server, network_timeout=300) as client:
        result = client.infer("encoder", given, outputs=asked, request_id="猫")
    assert result.get_response()["id"] == "猫"
    return [result.as_numpy("pooled"), result.as_numpy("each")]


def test_tritons_client_gets_right_answers(server):
    with triton.InferenceServerClient(server) as client:
        assert client.is_server_live() and client.is_server_ready() and client.is_model_ready("encoder", "1")
        assert not client.is_model_ready("other")
        assert client.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        described = client.get_model_metadata("encoder")["inputs"][0]
        assert described == {"name": "ids", "datatype": "INT64", "shape": [-1, -1]}
    for binary in (True, False):
        for rows in (1, 20):
            assert_matches(infer(server, feeds(4, rows), binary), expected(feeds(4, rows)))
    with pytest.raises(InferenceServerException, match=r"400.*index 50"):
        infer(server, feeds(0) | {"ids": np.array([[50]])})


@pytest.mark.parametrize(
    ("route", "body", "headers", "status", "cause"),
    [
        ("encoder/infer", b"\xff{", {}, 400, "Invalid JSON"),
        ("encoder/infer", b" " * (LIMIT + 1), {}, 413, f"limit of {LIMIT} bytes"),
        ("encoder/infer", [b" " * LIMIT, b" "], {}, 413, f"limit of {LIMIT} bytes"),
        ("encoder/infer", b"", {"Content-Length": str(1 << 40)}, 413, f"limit of {LIMIT} bytes"),
        ("encoder/infer", b"{}", {"Content-Encoding": "gzip"}, 415, "compressed"),
        ("other/infer", b"{}", {}, 404, "only model here is encoder"),
        ("encoder/run", b"{}", {}, 404, "try POST /v2/models/encoder/infer"),
    ],
    ids=["malformed", "oversized", "oversized in chunks", "announced", "compressed", "model", "path"],
)
def test_a_bad_request_is_refused_and_the_server_goes_on(server, route, body, headers, status, cause):
    connection = http.client.HTTPConnection(server, timeout=60)
    connection.request("POST", f"/v2/models/{route}", body, headers)
    response = connection.getresponse()
    assert response.status == status and cause in json.load(response)["error"]
    connection.close()
    assert_matches(infer(server, feeds(1)), expected(feeds(1)))


def test_a_model_is_not_exposed_where_another_server_listens(model, server, port):
    with (
        pytest.raises(RuntimeError, match=f"listens on 127.0.0.1:{port}"),
        migraphx.ray.serving(model, port=port + 1, name="second"),
    ):
        pass


def test_every_request_is_answered_though_a_replica_dies(server):
    victim, survivor = workers(":Replica")
    assert victim.ppid() != survivor.ppid(), "each node has one"
    with ThreadPoolExecutor(12) as pool:
        answers = [pool.submit(infer, server, feeds(seed)) for seed in range(300)]
        answers[50].result()
        # Stopped, it is given requests that it never answers.
        victim.suspend()
        time.sleep(2)
        assert not all(answer.done() for answer in answers)
        victim.kill()
        for seed, answer in enumerate(answers):
            assert_matches(answer.result(), expected(feeds(seed)))
    wait_for(lambda: {*workers(":Replica")} - {victim, survivor})
