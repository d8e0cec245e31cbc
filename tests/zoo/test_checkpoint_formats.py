"""Fine-tuned DenseNets in each checkpoint layout, and invalid checkpoints."""

import re

import pytest

import caffelab as caffe
from tests.support.nets import assert_close


def convert_to_legacy_keys(state):
    return {re.sub(r"(denselayer\d+\.(?:norm|conv))(\d)", r"\1.\2", key): value for key, value in state.items()}


def wrap_keys(state):
    """As a model that holds the DenseNet, with a Sequential as its classifier, saves it from several GPUs."""
    return {f"module.net.{key}".replace("classifier", "classifier.0"): value for key, value in state.items()}


@pytest.mark.parametrize("small", [False, True])
@pytest.mark.parametrize("layout", [dict, convert_to_legacy_keys, wrap_keys, "nested", "safetensors", "bfloat16"])
def test_a_fine_tuned_greyscale_densenet_gives_pytorchs_logits(tmp_path, layout, small):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("benchmarks.peer")
    torch.manual_seed(0)
    model = peer.build_densenet((2, 11, 1, 3), growth=4, classes=14, inputs=1, small=small)
    x = torch.randn(1, 1, *[32 if small else 224] * 2)
    model(x)  # so that the running statistics are not the trivial ones
    state, path = (
        model.eval().to(torch.bfloat16 if layout == "bfloat16" else torch.float32).state_dict(),
        tmp_path / "x.pth",
    )
    if layout in ("safetensors", "bfloat16"):
        pytest.importorskip("safetensors.torch").save_file(state, path := tmp_path / "x.safetensors")
    else:
        torch.save({"epoch": 3, "state_dict": state} if layout == "nested" else layout(state), path)
    (tmp_path / "labels.txt").write_text("".join(f"état {n}\r\n" for n in range(14)), "utf-8-sig")
    options = ({"stem_strides": (1, 1)} if small else {}) | ({"output": "softmax"} if layout is wrap_keys else {})
    net = caffe.zoo.load(path, labels=tmp_path / "labels.txt", **options)
    assert (net.labels[0], net.labels[13], net.preprocessing) == ("état 0", "état 13", None)
    assert_close(net.forward(data=x, end="fc6")["fc6"].ravel(), model.float()[:-1](x).detach().numpy()[0])


def test_unsafe_or_invalid_checkpoints_are_rejected(tmp_path):
    torch, peer = pytest.importorskip("torch"), pytest.importorskip("benchmarks.peer")
    model, path = peer.build_densenet((1, 1), growth=2, classes=3), tmp_path / "x.pth"
    state = model.state_dict()
    for saved, message in [
        (model, "could run its code"),
        ({"w": torch.ones(2)}, "no DenseNet"),
        (state | {"hidden.weight": torch.ones(3, 3)}, "one linear layer"),
        (state | {"features.attention.weight": torch.ones(3, 3, 1, 1)}, "has no layer"),
        ({key: value for key, value in state.items() if "norm5" not in key}, "norm5"),
    ]:
        torch.save(saved, path)
        with pytest.raises(caffe.CaffeLabError, match=message):
            caffe.zoo.load(path)
    torch.save(state, path)
    with pytest.raises(caffe.CaffeLabError, match="3 classes, but there are 2 labels"):
        caffe.zoo.load(path, labels=["a", "b"])
    with pytest.raises(caffe.CaffeLabError, match="not a densenet121"):
        caffe.zoo.load("densenet121", weights=path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(caffe.CaffeLabError, match="damaged"):
        caffe.zoo.load(path)
