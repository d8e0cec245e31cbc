"""Every writer is atomic, reports the caller's path, and rejects read-only files."""

import os
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import caffelab as caffe
from caffelab import cli
from caffelab.formats.staged_update import update_file
from tests.support.nets import build_linear_net, define_inputs, define_layer

resource = pytest.importorskip("resource")

HDF5_OUTPUT = define_inputs(x=(4, 500)) + define_layer(
    "out", "HDF5Output", "x", "", 'hdf5_output_param { file_name: "out.h5" }'
)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@contextmanager
def limit_file_size(byte_count):
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def read_tree():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


WRITERS = {
    "w.caffemodel": lambda net, path: net.save(path),
    "w.h5": lambda net, path: net.save_hdf5(path),
    "m.caffemodel": lambda net, path: net.save_model("m.prototxt", overwrite=True),
    "net.svg": lambda net, path: caffe.draw.draw_net_to_file(net, path),
    "maps.png": lambda net, path: caffe.plot_maps(np.arange(64.0).reshape(1, 8, 8)).savefig(path),
}


@pytest.fixture(params=WRITERS)
def writer(request):
    """The path of an output file, and a function that writes it."""
    if request.param.endswith(".h5"):
        pytest.importorskip("h5py")
    net = build_linear_net(np.ones((40, 40)))
    return request.param, lambda: WRITERS[request.param](net, request.param)


def test_a_failed_write_names_the_file_and_changes_nothing(writer):
    path, write = writer
    write()
    limit = os.path.getsize(path) // 2
    for _ in ("with existing files", "in an empty directory"):
        before = read_tree()
        with pytest.raises(caffe.CaffeLabError, match=f"Cannot write '{path}': File too large"), limit_file_size(limit):
            write()
        assert read_tree() == before
        for name in before:
            os.unlink(name)


def test_a_read_only_file_is_not_replaced(writer):
    path, write = writer
    Path(path).write_text("original")
    os.chmod(path, 0o444)
    with pytest.raises(caffe.CaffeLabError, match=f"'{path}': it is read-only"):
        write()
    assert read_tree() == {path: b"original"}


def test_files_are_flushed_before_they_are_renamed(writer, monkeypatch):
    synced_sizes, renamed, replace = {}, [], os.replace

    def record_sync(descriptor):
        synced_sizes[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size

    def check_and_replace(source, destination):
        assert synced_sizes[os.stat(source).st_ino] == os.stat(source).st_size
        renamed.append(Path(destination).name)
        replace(source, destination)

    monkeypatch.setattr(os, "fsync", record_sync)
    monkeypatch.setattr(os, "replace", check_and_replace)
    writer[1]()
    assert writer[0] in renamed


@pytest.mark.parametrize("files_exist", [False, True])
def test_a_failed_second_rename_rolls_the_first_back(monkeypatch, files_exist):
    if files_exist:
        build_linear_net([[1, 2]]).save_model("m.prototxt")
    before, replace = read_tree(), os.replace

    def fail_on_caffemodel(source, destination):
        if str(destination).endswith(".caffemodel"):
            raise PermissionError(13, "Permission denied")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", fail_on_caffemodel)
    with pytest.raises(caffe.CaffeLabError, match=r"'m\.caffemodel': Permission denied"):
        build_linear_net([[3]]).save_model("m.prototxt", overwrite=True)
    assert read_tree() == before


@pytest.mark.parametrize("limit", [100, 9000])
def test_failed_lessons_leave_no_file_or_directory(limit):
    with pytest.raises(SystemExit, match=r"Cannot write 'course/week3.*\.ipynb'"), limit_file_size(limit):
        cli.main(["lessons", "course/week3"])
    assert read_tree() == {}


@pytest.mark.parametrize("snapshot_format", ["BINARYPROTO", "HDF5"])
def test_a_failed_snapshot_leaves_neither_file(snapshot_format):
    if snapshot_format == "HDF5":
        pytest.importorskip("h5py")
    samples = np.ones((2, 60))
    solver = caffe.ArraySolver(build_linear_net(np.ones((60, 60))), samples, samples, snapshot_format=snapshot_format)
    # Adam's state is twice the size of the weights, so only the second file exceeds the limit.
    with pytest.raises(caffe.CaffeLabError, match=r"solverstate.*File too large"), limit_file_size(26_000):
        solver.snapshot()
    assert read_tree() == {}


def test_a_failed_lab_notebook_is_not_left_truncated():
    build_linear_net([[1]]).save_model("m.prototxt")
    before = read_tree()
    with pytest.raises(caffe.CaffeLabError, match=r"caffelab-m\.ipynb"), limit_file_size(100):
        cli.write_notebook("m.prototxt", None, Path())
    assert read_tree() == before


@pytest.mark.parametrize(("working_path", "argument"), [(".", "week3"), (".", "week3/"), ("week3", ".")])
def test_solutions_are_beside_the_handout(tmp_path, monkeypatch, working_path, argument):
    (tmp_path / "week3").mkdir()
    monkeypatch.chdir(working_path)
    cli.main(["lessons", argument])
    assert sorted(os.listdir(tmp_path)) == ["week3", "week3-solutions"]
    assert not any(b"SOLUTION" in path.read_bytes() for path in (tmp_path / "week3").iterdir())


def test_a_failed_hdf5_output_pass_keeps_the_earlier_rows():
    h5py, net = pytest.importorskip("h5py"), caffe.Net.from_text(HDF5_OUTPUT)
    net.forward(x=1)
    with (
        pytest.raises(caffe.CaffeLabError, match=r"out\.h5': File too large"),
        limit_file_size(2 * os.path.getsize("out.h5")),
    ):
        for _ in range(1000):
            before = read_tree()
            net.forward(x=1)
    assert read_tree() == before
    net.forward(x=2)
    with h5py.File("out.h5") as file:
        assert (file["data"][:-4] == 1).all() and (file["data"][-4:] == 2).all()


@given(st.binary(max_size=20), st.lists(st.tuples(st.integers(0, 40), st.binary(min_size=1, max_size=10))))
def test_a_staged_update_behaves_as_a_file(original, writes):
    Path("file").write_bytes(original)
    expected = bytearray(original)
    with update_file("file") as update:
        for offset, content in writes:
            expected = expected.ljust(offset, b"\0")
            expected[offset : offset + len(content)] = content
            update.seek(offset)
            update.write(content)
            update.seek(offset // 2)
            assert update.read(30) == expected[offset // 2 :][:30]
        assert Path("file").read_bytes() == original
    assert Path("file").read_bytes() == expected


def test_only_hdf5_files_need_h5py(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    net = build_linear_net([[2]])
    net.copy_from(net.save_model("m.prototxt")[1])
    Path("in.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    for use in (
        lambda: net.save_hdf5("out.h5"),
        lambda: net.copy_from("in.h5"),
        caffe.Net.from_text(HDF5_OUTPUT).forward,
    ):
        with pytest.raises(caffe.CaffeLabError, match=r"\.h5: HDF5 files need h5py.*pip install h5py.*3\.14"):
            use()
    assert not Path("out.h5").exists()
