import os
import socket

import onnx
import pytest


@pytest.fixture(scope="session", autouse=True)
def workers_find_the_package(prefix):
    os.environ["PYTHONPATH"] = str(prefix / "lib")


@pytest.fixture(scope="session")
def path(tmp_path_factory):
    """The model, with its weights in a file beside it."""
    # pytest may read this file before the install is on the path.
    from served_model import ENCODER

    file = tmp_path_factory.mktemp("model") / "encoder.onnx"
    copy = onnx.load_from_string(ENCODER.SerializeToString())
    onnx.save(copy, file, save_as_external_data=True, size_threshold=100)
    return file


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
