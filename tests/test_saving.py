"""What saving does to the file that was there, and what loading costs."""

import os
import subprocess

import msgpack
import numpy as np
import onnx
import pytest

import migraphx
from onnx_text import model

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can make another user's files")


def test_a_link_is_written_through_even_if_its_target_is_not_there(tmp_path):
    (tmp_path / "volume").mkdir()
    (tmp_path / "volume" / "current").symlink_to("../program.mxr")
    (tmp_path / "link.mxr").symlink_to("volume/current")
    for _ in range(2):
        migraphx.save(migraphx.program(), tmp_path / "link.mxr")
        assert (tmp_path / "link.mxr").is_symlink() and (tmp_path / "volume" / "current").is_symlink()
        assert (tmp_path / "program.mxr").read_bytes() == migraphx.save_buffer(migraphx.program())


def test_a_loop_of_links_is_an_error(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(RuntimeError, match="symbolic links"):
        migraphx.save(migraphx.program(), tmp_path / "loop")


def test_permissions_are_kept_or_follow_the_umask(tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "old").touch(0o640)
    for name in ("new", "old"):
        migraphx.save(migraphx.program(), tmp_path / name)
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert (tmp_path / "old").stat().st_mode & 0o777 == 0o640


@needs_root
@pytest.mark.parametrize("user", [0, 4321], ids=["root", "a member of the group"])
def test_the_owner_is_kept(child, tmp_path, user):
    path = tmp_path / "shared.mxr"
    path.write_bytes(bytes(10_000))
    path.chmod(0o660)
    os.chown(path, 1234, 1234)
    tmp_path.chmod(0o777)
    # The folders above are root's alone, so the child starts its paths here.
    saving = child(f"""
        import os
        os.chroot(".")
        os.setgid(1234), os.setuid({user})
        migraphx.save(migraphx.program(), "shared.mxr")
    """)
    assert saving.wait() == 0
    assert (path.stat().st_uid, path.stat().st_gid, path.stat().st_mode & 0o777) == (1234, 1234, 0o660)
    assert path.read_bytes() == migraphx.save_buffer(migraphx.program())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("target", "version"), [(None, 8), ("cpu", 1002)])
def test_loading_holds_each_weight_once(child, tmp_path, target, version):
    weights = {f"w{layer}": np.full((1536, 1536), layer, np.float32) for layer in range(16)}
    nodes = " ".join(f"p{n} = MatMul(x{n}, w{n}) x{n + 1} = Relu(p{n})" for n in range(16))
    onnx.save(model(f"(float[1,1536] x0) => (x16) {{ {nodes} }}", **weights), tmp_path / "m.onnx")
    program = migraphx.parse_onnx(tmp_path / "m.onnx")
    if target:
        program.compile(migraphx.get_target(target))
    migraphx.save(program, tmp_path / "m.mxr")
    assert msgpack.unpackb((tmp_path / "m.mxr").read_bytes())["version"] == version
    loading = child(
        """
        import re
        def kilobytes(key):
            return int(re.search(key + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
        before = kilobytes("VmRSS")
        program = migraphx.load("m.mxr")
        print(kilobytes("VmHWM") - before)
        """,
        stdout=subprocess.PIPE,
    )
    share = int(loading.communicate()[0]) * 1024 / sum(w.nbytes for w in weights.values())
    assert 0.95 < share < 1.4
