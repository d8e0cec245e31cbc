"""The cache of LeNet's trained weights."""

import caffelab as caffe
from caffelab.zoo.lenet import build_lenet
from tests.support.datasets import get_flat_weights


def test_lenet_is_trained_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("CAFFELAB_HOME", str(tmp_path))
    monkeypatch.setitem(build_lenet.__globals__, "_AUGMENTATION_COUNT", 1)
    first = get_flat_weights(caffe.zoo.load("lenet"))
    (path,) = tmp_path.glob("lenet/*")
    saved = path.stat().st_mtime_ns
    assert (get_flat_weights(caffe.zoo.load("lenet")) == first).all()
    assert path.stat().st_mtime_ns == saved
    path.write_bytes(path.read_bytes()[:5000])
    assert (get_flat_weights(caffe.zoo.load("lenet")) == first).all()
