"""Fine-tuning on an ImageDataset."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import caffelab as caffe
from caffelab.training import image_inputs
from tests.support.image_datasets import build_color_net, write_color_images


@pytest.mark.parametrize("freeze", [True, "0", None])
def test_a_step_matches_pytorch(tmp_path, monkeypatch, freeze):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(image_inputs, "_CACHE_BYTES", 20_000)  # four images
    nn, dataset = torch.nn, caffe.ImageDataset(write_color_images(tmp_path, 4))
    torch.manual_seed(0)
    stem = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
    model = nn.Sequential(stem, nn.Conv2d(4, 5, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 7)).eval()
    net = caffe.load_model(model, torch.zeros(1, 3, 16, 24), preprocessing="0 to 1")
    solver = caffe.ImageSolver(net, dataset, freeze=freeze, type="SGD", base_lr=5, momentum=0, batch_size=12)
    model[4] = nn.Linear(5, 3)
    model.load_state_dict(net.get_state_dict())
    solver.step(2)
    stem.train(freeze is None)
    groups = [(model[4], 5), (model[1], 0.5 * (freeze is not True)), (stem, 0.5 * (freeze is None))]
    optimizer = torch.optim.SGD([{"params": module.parameters(), "lr": rate} for module, rate in groups])
    x = torch.tensor(np.array([Image.open(path) for path in dataset])).permute(0, 3, 1, 2) / 255
    for _ in range(2):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), torch.tensor(dataset.labels)).backward()
        optimizer.step()
    state = net.get_state_dict()
    for name, expected in (model.state_dict() if freeze else dict(model.named_parameters())).items():
        assert_allclose(state[name], expected.detach(), atol=1e-5, err_msg=name)
    assert net.labels == ["blue", "green", "red"]


def test_training_with_a_test_set_augmentation_and_unreadable_files(tmp_path):
    net, dataset = build_color_net("abcde"), caffe.ImageDataset(write_color_images(tmp_path))
    (tmp_path / "red/9.png").write_text("damaged")
    for options in ({"epochs": -1}, {"freeze": "absent"}, {"freeze": "fc"}, {"test": {dataset.paths[0]: "pink"}}):
        with pytest.raises(caffe.CaffeLabError):
            caffe.train(net, dataset, **options)
        assert (net.history, net.labels) == ([], list("abcde"))
    test = caffe.ImageDataset({tmp_path / "red/0.png": "red", tmp_path / "green/1.png": "green"})
    with pytest.warns(caffe.CaffeLabWarning, match="9.png"):
        solver = caffe.train(net, dataset, test=test, freeze=True, flip=True, crop=True, base_lr=0.1, random_seed=0)
    assert solver.curves["test accuracy"].last == caffe.predict_dataset(net, test, progress=False).accuracy == 0.5
    assert_array_equal(net.params["conv"][0].data[..., 0, 0], np.eye(3))


def test_a_head_for_the_same_classes_is_kept_in_its_order(tmp_path):
    net = build_color_net()
    solver = caffe.train(net, write_color_images(tmp_path), test=tmp_path, epochs=0)
    assert (net.history, solver.curves["test accuracy"].last) == ([], pytest.approx(0.9))


@pytest.mark.parametrize("has_softmax", [True, False])
def test_multiple_labels(tmp_path, has_softmax):
    net, paths = build_color_net(), caffe.ImageDataset(write_color_images(tmp_path)).paths
    if not has_softmax:
        net.remove("prob")
    colors = [np.mean(Image.open(path), (0, 1)).argmax() for path in paths]
    dataset = caffe.ImageDataset(paths, [[["red"], ["green", "cold"], ["cold"]][color] for color in colors])
    caffe.train(net, dataset, epochs=20, base_lr=0.2, random_seed=0)
    assert net.graph.nodes[-1].type == "Sigmoid"
    assert caffe.predict_dataset(copy.copy(net), dataset, progress=False).accuracy == 1


def test_augmentation_is_seeded_and_stays_inside_the_image():
    images = [np.tile(np.arange(20, dtype=np.float32), (3, 10, 1))] * 32
    flipped = image_inputs.Augmentation(flip=True, crop=False)(images, str, 0, (1,))
    assert {(row[0], row[-1]) for row in flipped[:, 0, 0]} == {(0, 19), (19, 0)}
    crop = image_inputs.Augmentation(flip=False, crop=True)
    widths = np.ptp(crop(images, str, 0, (1,)), axis=(1, 2, 3)) + 1
    assert 14 <= widths.min() < widths.max() <= 20
    assert_array_equal(crop(images, str, 3, (1,)), crop(images, str, 3, (1,)))
