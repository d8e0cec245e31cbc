"""Linear CKA, against the unbiased HSIC as PyTorch computes it from its definition."""

import numpy as np
import pytest
import torch
from PIL import Image

import caffelab as caffe
from caffelab.formats.image_dataset import ImageDataset
from tests.support.ported_models import ResNet, ViT, create_module, import_module

RESNET_LAYERS, VIT_LAYERS = ["stem", "first", "fc"], ["first.norm1", "second"]


def compute_hsic(x, y):
    count, (first, second) = len(x), ((rows @ rows.T).fill_diagonal_(0) for rows in (x, y))
    sums = first.sum() * second.sum() / ((count - 1) * (count - 2)) - 2 * (first @ second).sum() / (count - 2)
    return ((first @ second).trace() + sums) / (count * (count - 3))


def compute_features(module_class, paths, images):
    module, features = create_module(module_class).double(), {}
    for path in paths:
        module.get_submodule(path).register_forward_hook(lambda *call, path=path: features.update({path: call[2]}))
    with torch.no_grad():
        module(torch.tensor(images).double())
    return [features[path].flatten(1) for path in paths]


@pytest.mark.parametrize(("batch_size", "sizes"), [(None, [38]), (12, [12, 12, 14])])
def test_it_matches_pytorch(batch_size, sizes):
    images = np.random.default_rng(1).normal(3, 1, (38, 3, 16, 16)).astype(np.float32)
    nets = import_module(ResNet), import_module(ViT)
    similarity = caffe.compute_similarity(*nets, images, RESNET_LAYERS, VIT_LAYERS, batch_size=batch_size)

    def sum_hsic(x, y):
        return sum(map(compute_hsic, x.split(sizes), y.split(sizes))).item()

    expected = [
        [sum_hsic(x, y) / (sum_hsic(x, x) * sum_hsic(y, y)) ** 0.5 for y in compute_features(ViT, VIT_LAYERS, images)]
        for x in compute_features(ResNet, RESNET_LAYERS, images)
    ]
    np.testing.assert_allclose(similarity, expected, atol=1e-4)
    np.testing.assert_array_equal(caffe.plot_similarity(similarity).axes[0].images[0].get_array(), similarity.matrix)


def test_image_files_equal_their_arrays(tmp_path):
    net, random = caffe.zoo.load("filters"), np.random.default_rng(0)
    paths = [tmp_path / f"{index}.png" for index in range(7)]
    for path in paths[1:]:
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(path)
    paths[0].write_text("not an image")
    arrays = [net.preprocessing.apply(path, net.blobs[net.inputs[0]].shape[1:]) for path in paths[1:]]
    expected = caffe.compute_similarity(net, net, arrays)
    np.testing.assert_allclose(np.diag(expected.matrix), 1)
    for images in (paths, ImageDataset(paths)):
        similarity = caffe.compute_similarity(net, net, images)
        assert (similarity.image_count, list(similarity.unreadable)) == (6, [str(paths[0])])
        np.testing.assert_allclose(similarity.matrix, expected.matrix, atol=1e-6)


@pytest.mark.parametrize(("shape", "message"), [((3, 3, 16, 16), "at least 4"), ((8, 3, 9, 9), "N×3×16×16")])
def test_invalid_images(shape, message):
    with pytest.raises(caffe.CaffeLabError, match=message):
        caffe.compute_similarity(import_module(ResNet), import_module(ResNet), np.ones(shape))
