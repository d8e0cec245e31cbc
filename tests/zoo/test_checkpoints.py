"""PyTorch checkpoints in zoo.load, compared with the torchvision models that wrote them."""

import argparse
import collections
import dataclasses
import datetime
import enum
import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

import caffelab as caffe
from tests.support.nets import assert_close

torch = pytest.importorskip("torch")
models = pytest.importorskip("torchvision.models")
save_file = pytest.importorskip("safetensors.torch").save_file
nn = torch.nn
SIZE = 40
INPUT = np.random.default_rng(0).standard_normal((1, 3, SIZE, SIZE), np.float32)


def randomize(model, seed=0):
    """Give each BatchNorm nontrivial parameters and statistics."""
    generator = torch.Generator().manual_seed(seed)
    for norm in model.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight.data, norm.running_var):
                tensor.uniform_(0.7, 1.3, generator=generator)
            for tensor in (norm.bias.data, norm.running_mean):
                tensor.normal_(0, 0.2, generator=generator)
    return model.eval()


def create_densenet(seed=0, classes=5):
    torch.manual_seed(seed)
    return randomize(models.DenseNet(4, (2, 2), 8, num_classes=classes), seed)


def add_prefix(prefix, module):
    return module.state_dict(prefix=prefix)


def predict(model, output="softmax"):
    with torch.no_grad():
        logits = model(torch.tensor(INPUT))
    return {"softmax": logits.softmax(1), "sigmoid": logits.sigmoid(), "logits": logits}[output].numpy()[0]


def assert_matches(net, expected):
    assert_close(net.forward(data=INPUT)[net.outputs[0]].ravel(), expected)


@pytest.fixture
def load(tmp_path):
    def save_and_load(checkpoint, suffix=".pth", **options):
        path = tmp_path / f"model{suffix}"
        (save_file if suffix == ".safetensors" else torch.save)(checkpoint, path)
        return caffe.zoo.load(path, size=SIZE, **options)

    return save_and_load


@pytest.mark.parametrize("architecture", ["densenet", "resnet"])
@pytest.mark.parametrize(("kernel", "strides"), [(3, (1, 1)), (3, (1, 2)), (3, (2, 2)), (5, (2, 1))])
def test_an_unusual_stem_needs_its_strides(load, architecture, kernel, strides):
    is_densenet = architecture == "densenet"
    model = create_densenet() if is_densenet else randomize(models.resnet18(num_classes=5))
    convolution = nn.Conv2d(3, 8 if is_densenet else 64, kernel, strides[0], kernel // 2, bias=False)
    pooling = nn.MaxPool2d(3, 2, 1) if strides[1] == 2 else nn.Identity()
    if is_densenet:
        model.features.conv0, model.features.pool0 = convolution, pooling
    else:
        model.conv1, model.maxpool = convolution, pooling
    with pytest.raises(caffe.CaffeLabError, match=rf"model.pth: .*{kernel}×{kernel} stem.*ambiguous.*stem_strides="):
        load(model.state_dict())
    assert_matches(load(model.state_dict(), stem_strides=strides), predict(model))


@pytest.mark.parametrize("strides", [2, (1,), (0, 1), (1.5, 1), "11"])
def test_invalid_stem_strides_are_rejected(load, strides):
    with pytest.raises(caffe.CaffeLabError, match="stem_strides must be two positive integers"):
        load(create_densenet().state_dict(), stem_strides=strides)


def test_the_name_densenet_bc_implies_its_strides(tmp_path):
    model = create_densenet()
    model.features.conv0, model.features.pool0 = nn.Conv2d(3, 8, 3, 1, 1, bias=False), nn.Identity()
    torch.save(model.state_dict(), path := tmp_path / "model.pth")
    assert_matches(caffe.zoo.load("densenet_bc", weights=path, size=SIZE, preprocessing="0 to 1"), predict(model))


def test_a_resnet_with_monais_shortcuts_needs_its_strides(load):
    model = randomize(models.resnet18(num_classes=5))
    model.conv1.stride = (1, 1)
    for block in (model.layer2, model.layer3, model.layer4):
        block[0].downsample[0].bias = nn.Parameter(torch.randn(block[0].conv1.out_channels))
    with pytest.raises(caffe.CaffeLabError, match=r"MONAI.*stem_strides="):
        load(model.state_dict())
    assert_matches(load(model.state_dict(), stem_strides=(1, 2)), predict(model))


def rename_head(state, name):
    return {key.replace("classifier", name): value for key, value in state.items()}


AMBIGUOUS_OUTPUTS = {
    "classifier.0": lambda model: rename_head(model.state_dict(), "classifier.0"),
    "classifier.1": lambda model: rename_head(model.state_dict(), "classifier.1"),
    "classifier.fc": lambda model: rename_head(model.state_dict(), "classifier.fc"),
    "0.classifier": lambda model: nn.Sequential(model, nn.Sigmoid()).state_dict(),
    "criterion.pos_weight": lambda model: add_prefix("model.", model) | {"criterion.pos_weight": torch.ones(5)},
    "pos_weight": lambda model: {"model": model.state_dict(), "pos_weight": np.ones(5)},
    "args.pos_weight": lambda model: {"model": model.state_dict(), "args": argparse.Namespace(pos_weight=[2] * 5)},
    "loss": lambda model: {"model": model.state_dict(), "loss": nn.BCEWithLogitsLoss()},
    "config.task": lambda model: {"model": model.state_dict(), "config": {"task": "multilabel"}},
}


@pytest.mark.parametrize("key", AMBIGUOUS_OUTPUTS)
def test_an_ambiguous_output_must_be_named(load, key):
    model = create_densenet()
    checkpoint = AMBIGUOUS_OUTPUTS[key](model)
    with pytest.raises(caffe.CaffeLabError, match=rf"ambiguous.*'{key}.*output="):
        load(checkpoint)
    for output in ("sigmoid", "softmax", "logits"):
        assert_matches(load(checkpoint, output=output), predict(model, output))


def test_a_pos_weight_in_safetensors_is_ambiguous_unless_there_is_one_output(load):
    with pytest.raises(caffe.CaffeLabError, match="output="):
        load(create_densenet().state_dict() | {"pos_weight": torch.ones(5)}, ".safetensors")
    model = create_densenet(classes=1)
    assert_matches(load(model.state_dict() | {"pos_weight": torch.ones(1)}, ".safetensors"), predict(model, "sigmoid"))


def test_the_summary_names_the_assumptions(load):
    state = add_prefix("model.", create_densenet()) | add_prefix("ema.", create_densenet(1))
    summary = load(state | {"threshold": torch.tensor(0.4)}).summary()
    for text in ("DenseNet-11", "7×7 convolution with stride 2", "output: softmax", "'model.'", "'ema.', 'threshold'"):
        assert text in summary
    summary = load(models.resnet18(num_classes=1).state_dict(), stem_strides=(1, 1)).summary()
    for text in ("ResNet-18", "stride 1", "no pooling", "output: sigmoid"):
        assert text in summary


def rename_for_monai(state):
    renamed = {re.sub(r"(denselayer\d+)", r"\1.layers", key): value for key, value in state.items()}
    return rename_head(renamed, "class_layers.out")


def split_head(prefix, model):
    return add_prefix(f"{prefix}backbone.features.", model.features) | add_prefix(f"{prefix}head.", model.classifier)


# Each takes the model to load, and another one.
LAYOUTS = {
    "criterion": lambda a, b: {"state_dict": add_prefix("model.", a) | {"criterion.weight": torch.ones(5)}},
    "loss with any name": lambda a, b: a.state_dict() | {"ce.weight": torch.ones(5), "class_weights": torch.ones(5)},
    "EMA first": lambda a, b: add_prefix("ema.module.", b) | add_prefix("model.", a) | {"ema.decay": torch.ones(())},
    "EMA beside the top level": lambda a, b: a.state_dict() | add_prefix("modelEMA.", b),
    "EMA inside the model": lambda a, b: add_prefix("model.", a) | add_prefix("model.ema.", b),
    "EMA state_dict": lambda a, b: {"state_dict_ema": b.state_dict(), "weights": a.state_dict()},
    "only an EMA": lambda a, b: {"ema": add_prefix("module.", a)},
    "conventional key": lambda a, b: {"best": b.state_dict(), "state_dict": a.state_dict()},
    "separate heads": lambda a, b: split_head("", a) | split_head("ema.", b),
    "MONAI": lambda a, b: rename_for_monai(a.state_dict()),
    "wrapped MONAI": lambda a, b: {"net": rename_for_monai(add_prefix("_orig_mod.model.", a))},
    "parallel features": lambda a, b: add_prefix("features.module.", a.features) | add_prefix("fc.", a.classifier),
    "tuple": lambda a, b: (3, a.state_dict()),
    "input statistics": lambda a, b: {"weights": a.state_dict(), "mean": torch.ones(3), "confusion": torch.eye(5)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_model_is_found_among_other_tensors(load, layout):
    model = create_densenet()
    assert_matches(load(LAYOUTS[layout](model, create_densenet(1))), predict(model))


@pytest.mark.parametrize(
    ("layout", "prefixes"),
    [
        ("EMA first", ["ema", "ema.", "ema.module."]),
        ("EMA state_dict", ["state_dict_ema"]),
        ("separate heads", ["ema"]),
    ],
)
def test_prefix_selects_the_other_model(load, layout, prefixes):
    other = create_densenet(1)
    for prefix in prefixes:
        assert_matches(load(LAYOUTS[layout](create_densenet(), other), prefix=prefix), predict(other))


@pytest.mark.parametrize("prefixes", [("student.", "teacher."), ("", "module."), ("folds.1.", "folds.10.")])
@pytest.mark.parametrize("is_nested", [False, True])
def test_the_error_lists_a_working_prefix_for_each_model(load, prefixes, is_nested):
    pair = create_densenet(0), create_densenet(1)
    state = add_prefix(prefixes[0], pair[0]) | add_prefix(prefixes[1], pair[1])
    checkpoint = {"state_dict": state} if is_nested else state
    with pytest.raises(caffe.CaffeLabError, match="2 models") as error:
        load(checkpoint)
    listed = re.findall(r"prefix='(.*?)'", str(error.value))
    for prefix, model in zip([*listed, *prefixes], pair * 2, strict=True):
        assert_matches(load(checkpoint, prefix=prefix), predict(model))
    with pytest.raises(caffe.CaffeLabError, match="has the prefix 'stud'"):
        load(checkpoint, prefix="stud")


@pytest.mark.parametrize("key", ["temperature", "mean", "normalize.std", "pool.p", "model.pool.p", "model.logit_scale"])
def test_tensors_that_change_the_output_are_not_dropped(load, key):
    model = create_densenet()
    state = add_prefix("model.", model) | {key: torch.ones(1)}
    with pytest.raises(caffe.CaffeLabError, match=f"{key.removeprefix('model.')}'.*has no layer"):
        load(state)
    if not key.startswith("model."):
        assert_matches(load(state, prefix="model"), predict(model))


def test_an_outer_head_does_not_replace_the_inner_one(load):
    state = add_prefix("model.", create_densenet()) | add_prefix("classifier.", nn.Linear(16, 5))
    with pytest.raises(caffe.CaffeLabError, match="one linear layer"):
        load(state)


class AttributeDict(dict):
    pass


class History(list):
    pass


class TaggedTensor(torch.Tensor):
    pass


class Mode(enum.Enum):
    TRAIN = 1


@dataclasses.dataclass(slots=True)
class Config:
    learning_rate: float = 0.1
    mode: Mode = Mode.TRAIN


class Call:
    def __init__(self, function, *arguments):
        self.reduction = function, arguments

    def __reduce__(self):
        return self.reduction


@pytest.mark.filterwarnings("ignore:Validating sparse tensor")
def test_ordinary_training_state_loads_with_weights_only(load, monkeypatch):
    model = create_densenet()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.0)
    model(torch.tensor(INPUT)).sum().backward()
    optimizer.step()
    checkpoint = AttributeDict(
        model_state_dict=model.state_dict(),
        optimizer=optimizer.state_dict(),
        scheduler=torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, 10).state_dict(),
        criterion=nn.CrossEntropyLoss(torch.ones(5)),
        best=[
            np.float64(0.9),
            np.int64(3),
            np.eye(2),
            torch.ones(1).as_subclass(TaggedTensor),
            torch.eye(2).to_sparse(),
        ],
        args=argparse.Namespace(data=Path("images"), pos_weight=None, bce_loss=False, milestones=range(3)),
        config=Config(),
        history=collections.defaultdict(list, loss=History([0.5]), recent=collections.deque([1, 2], 5)),
        time=[datetime.datetime.now(datetime.UTC), datetime.timedelta(1)],
        random_states=[random.getstate(), np.random.get_state(), np.random.default_rng(), torch.get_rng_state()],
        version=torch.__version__,
        classes=frozenset("ab"),
    )
    checkpoint["cycle"] = checkpoint
    calls, torch_load, safe_globals = [], torch.load, torch.serialization.get_safe_globals()

    def record_load(*arguments, **options):
        calls.append(options["weights_only"])
        return torch_load(*arguments, **options)

    monkeypatch.setattr(torch, "load", record_load)
    assert_matches(load(checkpoint), predict(model))
    assert calls == [True]
    assert set(torch.serialization.get_safe_globals()) == set(safe_globals)


def test_no_function_or_class_of_a_checkpoint_is_called(load, tmp_path):
    state, marker = create_densenet().state_dict(), tmp_path / "marker"
    for call in (Call(os.mkdir, str(marker)), Call(open, str(marker), "w"), Call(Path.touch, marker)):
        with pytest.raises(caffe.CaffeLabError, match="could run its code"):
            load({"state_dict": state, "extra": call})
    load(
        {"state_dict": state, "extra": Call(argparse.FileType, "w"), "log": Call(torch.PyTorchFileWriter, str(marker))}
    )
    assert not marker.exists()
    with pytest.raises(caffe.CaffeLabError, match="whole pickled model"):
        load({"model": create_densenet(), "epoch": 1})


def test_the_legacy_format_is_named_with_a_conversion_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = create_densenet()
    torch.save(model.state_dict(), "old.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(caffe.CaffeLabError, match=r"old.pth: .*before PyTorch 1.6") as error:
        caffe.zoo.load("old.pth")
    exec(re.search(r"torch\.save.*\)", str(error.value))[0], {"torch": torch})
    assert_matches(caffe.zoo.load("converted.pth", size=SIZE), predict(model))
    torch.save(model.state_dict(), "new.pth", pickle_protocol=5)
    with pytest.raises(caffe.CaffeLabError, match="pickle protocol 5"):
        caffe.zoo.load("new.pth")


def test_a_checkpoint_gets_a_new_head(load):
    model = create_densenet()
    net = load(model.state_dict(), classes=2)
    features = model.features(torch.tensor(INPUT)).relu().mean((2, 3)).detach().numpy()
    assert net.forward(data=INPUT)["prob"].shape[1] == 2
    assert_close(net.blobs["pool3"].data.ravel(), features[0])
