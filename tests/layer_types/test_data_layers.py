"""The database, HDF5, memory and dummy data layers."""

import copy
import gc
import io
import multiprocessing
import threading

import lmdb
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import caffelab as caffe
from caffelab.formats.blobs import array_to_blobproto
from caffelab.layer_types.data.stream import get_sample_indices
from caffelab.proto import caffe_pb2
from tests.support.datasets import (
    create_pixels,
    format_data_layer,
    format_dense_layer,
    read_labels,
    serialize_datums,
    write_database,
)
from tests.support.nets import define_inputs, define_layer

X = create_pixels(5, 3, 6, 7)
LOSS = format_dense_layer("ip", "data", 5) + define_layer("loss", "SoftmaxWithLoss", "ip label", "loss")
FILES = [{"data": X[:3], "label": [[0], [1], [2]]}, {"data": X[3:].astype(float), "label": [[3], [4]]}]


@pytest.mark.parametrize("backend", ["LMDB", "LEVELDB"])
def test_records_are_read_in_order_and_wrap_around(tmp_path, backend):
    pytest.importorskip("plyvel")
    text = format_data_layer(write_database(tmp_path / "db", serialize_datums(X), backend), 3, backend=backend)
    net, other = caffe.Net.from_text(text), caffe.Net.from_text(text)
    assert (net.blobs["data"].shape, net.blobs["label"].shape) == ((3, 3, 6, 7), (3,))
    for rows in ([0, 1, 2], [3, 4, 0], [1, 2, 3]):
        out = net.forward()
        np.testing.assert_array_equal(out["data"], X[rows])
        assert out["label"].tolist() == rows
    assert read_labels(other, 1) == [0, 1, 2]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return write_database(tmp_path_factory.mktemp("data") / "lmdb", serialize_datums(X))


def test_inspection_consumes_no_batches(database):
    net = caffe.Net.from_text(format_data_layer(database, 2) + LOSS, caffe.TRAIN)
    stepper = caffe.Stepper(net)
    for expected in ([0, 1], [2, 3], [4, 0]):
        stepper.reset()
        stepper.run_to("ip", backward=True)
        stepper.rerun()
        caffe.health(net)
        caffe.profile(net, 1)
        assert caffe.check_gradient(net, "ip")
        net.edit("ip", num_output=6 + expected[0])
        net_copy = copy.copy(net)
        assert read_labels(net_copy, 2)[:2] == expected == read_labels(net, 1)
        stepper.reset()
        stepper.forward()
        assert net.blobs["label"].data.tolist() == expected


def test_next_batch_is_prefetched(database, monkeypatch):
    net, started = caffe.Net.from_text(format_data_layer(database, 2)), threading.Event()
    loader = net.graph.nodes[0].layer.loader
    read = loader.read_batch
    monkeypatch.setattr(
        loader, "read_batch", lambda batch_index, seed: (batch_index == 1 and started.set(), read(batch_index, seed))[1]
    )
    net.forward()
    assert started.wait(20)


def test_mean_scale_and_the_central_crop(database, tmp_path):
    mean = np.random.default_rng(0).random((1, 3, 6, 7)) * 100
    (tmp_path / "mean").write_bytes(array_to_blobproto(mean).SerializeToString())
    for setting, subtracted in [
        (f'mean_file: "{tmp_path}/mean"', mean),
        ("mean_value: 3", 3),
        ("mean_value: [1, 2, 3]", np.reshape([1, 2, 3], (3, 1, 1))),
    ]:
        for crop, part in (("", np.s_[...]), ("crop_size: 3", np.s_[..., 1:4, 2:5])):
            net = caffe.Net.from_text(format_data_layer(database, 5, f"{setting} scale: 0.5 {crop}"))
            np.testing.assert_allclose(net.forward()["data"], ((X.astype(float) - subtracted) / 2)[part], atol=1e-4)


def test_training_samples_every_crop_and_mirror_with_an_aligned_mean(database, tmp_path):
    mean = create_pixels(1, 3, 6, 7, seed=1)
    (tmp_path / "mean").write_bytes(array_to_blobproto(mean).SerializeToString())
    text = format_data_layer(database, 200, f'crop_size: 5 mirror: true mean_file: "{tmp_path}/mean"')
    out, centered = caffe.Net.from_text(text, caffe.TRAIN).forward(), X.astype(float) - mean
    augmentations = [(top, left, step) for top in range(2) for left in range(3) for step in (1, -1)]
    seen = [
        next(
            w
            for w in augmentations
            if np.array_equal(actual, centered[int(index), :, w[0] :, w[1] :][:, :5, :5][..., :: w[2]])
        )
        for actual, index in zip(out["data"], out["label"])
    ]
    assert set(seen) == set(augmentations)


def test_skipping_and_shuffling_follow_the_seed(database):
    def read_shuffled_labels(seed, extra_settings):
        caffe.set_random_seed(seed)
        return read_labels(caffe.Net.from_text(format_data_layer(database, 2, extra_settings=extra_settings)), 5)

    skipped = [read_shuffled_labels(seed, "rand_skip: 5") for seed in range(4)]
    assert all(order == [(order[0] + i) % 5 for i in range(10)] for order in skipped)
    assert len({order[0] for order in skipped}) > 1
    order = read_shuffled_labels(1, "shuffle: true")
    assert sorted(order[:5]) == sorted(order[5:]) == [0, 1, 2, 3, 4] != order[:5] != order[5:]
    assert order == read_shuffled_labels(1, "shuffle: true")


@given(st.integers(1, 9), st.integers(1, 25))
def test_every_sample_occurs_once_per_epoch(count, size):
    rows = np.concatenate([get_sample_indices(batch * size, size, count, (7,)) for batch in range(count)])
    assert (np.sort(rows.reshape(size, count)) == np.arange(count)).all()


def encode_datum(array, label=0):
    file = io.BytesIO()
    Image.fromarray(array).save(file, "png")
    return caffe_pb2.Datum(data=file.getvalue(), encoded=True, label=label).SerializeToString()


def test_encoded_float_and_differently_sized_records(tmp_path):
    rgb, gray, floats = create_pixels(4, 5, 3), create_pixels(2, 3), np.float32([[[0.5, -1]]])
    path = write_database(tmp_path / "db", [encode_datum(rgb), encode_datum(gray), *serialize_datums([floats])])
    net = caffe.Net.from_text(
        format_data_layer(path, 1) + define_layer("twice", "Power", "data", "twice", "power_param { scale: 2 }")
    )
    for expected in [rgb.transpose(2, 0, 1)[::-1], gray[None], floats] * 2:
        np.testing.assert_array_equal(net.forward()["twice"], [2.0 * expected])
    assert caffe.Net.from_text(format_data_layer(path, 1, "force_gray: true")).blobs["data"].shape == (1, 1, 4, 5)
    with pytest.raises(caffe.CaffeLabError, match=r"record 1 .*1×2×3, but its batch began with 3×4×5"):
        caffe.Net.from_text(format_data_layer(path, 2)).forward()


@pytest.mark.parametrize(
    "corrupt_record",
    [b"\xff\xff\xff", b"", serialize_datums(X)[0][:40], b"\x08\x01\x10\x02\x18\x02\x22\x01a", b"\x22\x01a\x38\x01"],
)
def test_corrupt_record_is_reported_when_its_batch_is_used(tmp_path, corrupt_record):
    net = caffe.Net.from_text(
        format_data_layer(write_database(tmp_path / "db", [*serialize_datums(X[:3]), corrupt_record]), 2)
    )
    assert read_labels(net, 1) == [0, 1]
    with pytest.raises(caffe.CaffeLabError, match=r"layer 'data': .*db, record 3 \(key '00000003'\): "):
        net.forward()
    assert read_labels(net, 1) == [0, 1]


def test_invalid_databases_are_reported(tmp_path, database):
    truncated = write_database(tmp_path / "cut", serialize_datums(create_pixels(200, 3, 20, 20)))
    (truncated / "data.mdb").write_bytes((truncated / "data.mdb").read_bytes()[:20_000])
    for text, message in [
        (format_data_layer(tmp_path / "nowhere", 1), "nowhere.*No such file.*without its data"),
        (format_data_layer(r"D:\new\train", 1), "backslash"),
        (format_data_layer(tmp_path, 1), "has no file data.mdb"),
        (format_data_layer(database, 1, backend="LEVELDB"), "Write `backend: LMDB`"),
        (format_data_layer(write_database(tmp_path / "empty", []), 1), "no records"),
        (format_data_layer(truncated, 1), "cannot read .*cut"),
        (format_data_layer(database, 0), "no `batch_size`"),
        (format_data_layer(database, 1, "crop_size: 7"), "too small for `crop_size: 7`"),
        (format_data_layer(database, 1, "mean_value: [1, 2]"), "3 channels, but the mean has 2"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            caffe.Net.from_text(text)


def test_database_may_be_open_elsewhere_and_its_reader_exits_with_the_net(database):
    before = set(psutil.Process().children())
    with lmdb.open(str(database)):
        net = caffe.Net.from_text(format_data_layer(database, 2))
        assert read_labels(net, 1) == [0, 1]
    (reader,) = set(psutil.Process().children()) - before
    del net
    gc.collect()
    reader.wait(30)
    assert not reader.is_running()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_continues_reading_independently(database):
    net, context = caffe.Net.from_text(format_data_layer(database, 2)), multiprocessing.get_context("fork")
    net.forward()
    results = context.Queue()
    child = context.Process(target=lambda: results.put(read_labels(net, 9)))
    child.start()
    assert results.get(timeout=30) == read_labels(net, 9) == [index % 5 for index in range(2, 20)]
    child.join()


def build_hdf5_net(directory, files, settings=""):
    h5py = pytest.importorskip("h5py")
    for index, datasets in enumerate(files):
        with h5py.File(directory / f"{index}.h5", "w") as file:
            file.update(datasets)
    (directory / "list.txt").write_text("".join(f"{directory}/{index}.h5\r\n" for index in range(len(files))))
    settings = f'hdf5_data_param {{ source: "{directory}/list.txt" batch_size: 2 {settings} }}'
    return caffe.Net.from_text(define_layer("h", "HDF5Data", "", "data label", settings))


def test_hdf5_batches_span_files(tmp_path):
    net = build_hdf5_net(tmp_path, FILES)
    assert net.blobs["label"].shape == (2, 1)
    assert read_labels(net, 3) == [0, 1, 2, 3, 4, 0]
    np.testing.assert_array_equal(net.forward()["data"], X[1:3])
    net = build_hdf5_net(tmp_path, FILES, "shuffle: true")
    epochs = np.reshape(read_labels(net, 25), (10, 5))
    assert (np.sort(epochs) == np.arange(5)).all()
    assert {epoch[0] for epoch in epochs} > {0, 3}
    out = net.forward()
    np.testing.assert_array_equal(out["data"], X[out["label"].ravel().astype(int)])


def test_hdf5_file_may_be_open_elsewhere(tmp_path):
    h5py = pytest.importorskip("h5py")
    net = build_hdf5_net(tmp_path, FILES)
    with h5py.File(tmp_path / "0.h5", "r+"):
        assert read_labels(net, 1) == [0, 1]


def test_invalid_hdf5_files_are_reported(tmp_path):
    for second, message in [
        ({"data": X, "labels": np.zeros((5, 1))}, "line 2: .*1.h5: it has no dataset .*'label'. Did you mean 'labels'"),
        ({"data": X, "label": np.zeros((4, 1))}, "1.h5: its 'label' is 4×1, not 5×1"),
        ({"data": X, "label": "text"}, "not an array of numbers"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            build_hdf5_net(tmp_path, [FILES[0], second])
    net = build_hdf5_net(tmp_path, FILES)
    (tmp_path / "0.h5").write_bytes(b"oops")
    with pytest.raises(caffe.CaffeLabError, match=r"0.h5: .*damaged"):
        net.forward()


def test_hdf5_output_holds_each_pass_once(database, tmp_path):
    h5py = pytest.importorskip("h5py")
    settings = f'hdf5_output_param {{ file_name: "{tmp_path}/out.h5" }}'
    net = caffe.Net.from_text(
        format_data_layer(database, 2) + define_layer("out", "HDF5Output", "data label", "", settings)
    )
    for _ in range(2):
        caffe.Stepper(net).rerun(2)
        copy.copy(net).forward()
        net.forward()
    net.backward()
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_array_equal(file["data"], X[:4])
        assert file["label"][:, 0, 0, 0].tolist() == [0, 1, 2, 3]


def test_memory_data_cycles_through_the_arrays_without_copying():
    settings = "memory_data_param { batch_size: 2 channels: 3 height: 6 width: 7 }"
    net, x = caffe.Net.from_text(define_layer("m", "MemoryData", "", "data label", settings)), X[:4].astype(np.float32)
    with pytest.raises(caffe.CaffeLabError, match="set_input_arrays"):
        net.forward()
    net.set_input_arrays(x, np.arange(4.0).reshape(4, 1, 1, 1))
    assert read_labels(net, 3) == [0, 1, 2, 3, 0, 1]
    x[2] = 9
    np.testing.assert_array_equal(net.forward()["data"], x[2:])
    for arrays, message in [
        ((X, range(5)), "multiple"),
        ((x[..., 1:], range(4)), "N×3×6×7"),
        ((x, [1]), "one for each"),
    ]:
        with pytest.raises(caffe.CaffeLabError, match=message):
            net.set_input_arrays(*arrays)
    assert read_labels(net, 1) == [0, 1]


def test_dummy_data_resamples_but_keeps_writes_to_constant_tops():
    fillers = 'data_filler { type: "gaussian" std: 2 } data_filler { value: 3 }'
    settings = f"dummy_data_param {{ num: 50 channels: [40, 1] height: 1 width: 1 {fillers} }}"
    net = caffe.Net.from_text(define_layer("d", "DummyData", "", "data label", settings))
    net.blobs["label"].data[0] = 7
    first, second = net.forward(), net.forward()
    assert first["data"].std() == pytest.approx(2, rel=0.1)
    assert not (first["data"] == second["data"]).any()
    assert second["label"].ravel().tolist() == [7] + [3] * 49
    caffe.Stepper(net).rerun()
    np.testing.assert_array_equal(net.blobs["data"].data, second["data"])
    with pytest.raises(caffe.CaffeLabError, match="0 `shape` for 1 tops"):
        caffe.Net.from_text(define_inputs(x=(1,)) + define_layer("d", "DummyData", "", "data"))
