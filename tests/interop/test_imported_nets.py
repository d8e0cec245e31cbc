"""What the lab does for a Caffe net, it does for an imported one. PyTorch is the reference."""

import copy
import random

import numpy as np
import pytest

import caffelab as caffe
from caffelab.analysis.forms.layer_form import build_layer_fields
from caffelab.analysis.forms.type_choices import get_insert_settings
from tests.support.processes import run_python

torch = pytest.importorskip("torch")
from tests.support.imported_models import MODELS, create_inputs, import_model, run_module  # noqa: E402
from tests.support.pytorch_import import Lambda  # noqa: E402

for_each_model = pytest.mark.parametrize("name", MODELS)


def assert_outputs(net, expected):
    assert net.outputs == list(expected)
    for name, array in expected.items():
        np.testing.assert_allclose(net.blobs[name].data, array, 1e-4, 1e-5, err_msg=name)


def assert_state_dicts_match(actual, expected):
    assert list(actual) == list(expected)
    for key, tensor in expected.items():
        if not key.endswith("num_batches_tracked"):
            torch.testing.assert_close(actual[key], tensor, rtol=1e-3, atol=1e-5, msg=key)


@for_each_model
def test_stepping_and_its_undo(name):
    module, net = import_model(name)
    stepper = caffe.Stepper(net)
    stepper.go_to(0)
    for _ in range(stepper.layer_count):
        stepper.forward()
    assert_outputs(net, run_module(module, net))
    for _ in range(stepper.layer_count):
        stepper.backward()
    inputs = [x.requires_grad_(x.is_floating_point()) for x in create_inputs(name)]
    scores = outputs[0] if isinstance(outputs := module(*inputs), tuple) else outputs
    scores[0, scores[0].reshape(3, -1).mean(1).argmax()].sum().backward()
    for blob, x in zip(net.inputs, inputs):
        np.testing.assert_allclose(net.blobs[blob].diff, 0 if x.grad is None else x.grad, 1e-3, 1e-5)
    while stepper.position > stepper.layer_count - 1:
        stepper.undo()
    stepper.forward()
    assert_outputs(net, run_module(module, net))


@for_each_model
def test_reports_and_forms(name):
    _, net = import_model(name)
    assert [str(finding) for finding in caffe.health(net).findings] == []
    assert len(caffe.profile(net, iterations=1).layers) == len(net.layers)
    for layer in {node.type: node.name for node in net.graph.nodes}.values():
        node = net.graph.get_node(layer)
        assert (report := caffe.check_gradient(net, node.name)).ok, str(report)
        assert bool(report.gradients) == (any(node.propagate_down) or any(p.learned for p in node.parameters)), (
            node.name
        )
        fields = [field for field in build_layer_fields(net.runtime.view, node) if field.path[0] in ("eps", "axis")]
        for field in fields:
            before = net.peek(node.name)
            net.edit(node.name, **field.to_settings(field.value))
            np.testing.assert_allclose(net.peek(node.name), before, 1e-4, 1e-5)


def test_a_mask_is_not_reported_as_an_overflow():
    _, net = import_model("vit")
    stepper = caffe.Stepper(net)
    stepper.break_on_nan()
    stepper.go_to(0)
    stepper.run()
    assert stepper.position >= stepper.layer_count
    net.set_weights("mlp.0", np.inf, at=0, param=1)
    assert {finding.name for finding in caffe.health(net).findings} == {"mlp.0"}


def test_the_explorer_shows_an_imported_convolution():
    _, net = import_model("resnet")
    assert "4" in str(caffe.ConvExplorer(net, "1.body.0.0").view_state)


def test_the_form_inserts_a_linear_layer_on_the_features_of_tokens():
    _, net = import_model("vit")
    settings = get_insert_settings(net.runtime.view, net.graph.get_node("mlp.2"), "InnerProduct")
    net.insert("mlp.2", "InnerProduct", name="new", **settings)
    assert net.params["new"][0].shape == (6, 6)


@for_each_model
def test_the_state_dict_loads_strictly(name):
    module, net = import_model(name)
    assert_state_dicts_match(net.get_state_dict(), module.state_dict())
    for layer, blobs in net.params.items():
        if net.graph.get_node(layer).spec.param:
            blobs[0].data[...] *= 1.5
    module.load_state_dict(net.get_state_dict())
    net.forward()
    assert_outputs(net, run_module(module, net))


def test_state_dict_keys_stay_with_their_parameters():
    module, net = import_model("resnet")
    net.edit("0.1", affine=False)
    net.bypass("1.body.0.0")
    expected = {key: value for key, value in module.state_dict().items() if key not in ("0.1.weight", "0.1.bias")}
    assert_state_dicts_match(net.get_state_dict(), expected)


@pytest.mark.parametrize("name, layer, width", [("1d", "0", 6), ("unet", "down.0", 6), ("mobilenet", "0.0", 4)])
def test_widening_a_layer_keeps_the_outputs(name, layer, width):
    _, net = import_model(name)
    expected = net.forward()
    net.edit(layer, num_output=width)
    assert_outputs(net, expected)
    assert net.params[layer][0].data.reshape(width, -1).any(axis=1).all()


def test_narrowing_keeps_the_leading_features_through_a_layer_norm_and_a_gate():
    module, net = import_model("vit")
    net.edit("mlp.0", num_output=4)
    for path, index in (("mlp.0", np.s_[:4]), ("mlp.1", np.s_[:4]), ("mlp.3", np.s_[:, :4])):
        np.testing.assert_array_equal(net.params[path][0].data, module.state_dict()[f"{path}.weight"][index])
    module, net = import_model("mobilenet")
    with net.edits():
        net.edit("1.0", num_output=2, group=2)
        net.edit("2.gate", num_output=2)
    np.testing.assert_array_equal(net.params["2.gate"][0].data, module.state_dict()["2.gate.weight"][:2, :2])
    np.testing.assert_array_equal(net.params["5"][0].data, module.state_dict()["5.weight"][:, :2])


@pytest.mark.parametrize("name, size, layer", [("vit", (12, 16), "mlp.2"), ("unet", (9, 11), "up")])
def test_a_new_size_retraces_and_keeps_edits_and_weights(name, size, layer):
    module, net = import_model(name)
    net.insert(layer, "AbsVal")
    module.get_submodule(layer).register_forward_hook(lambda _, inputs, output: output.abs())
    net.set_weights("head", 0.5, at=0)
    module.head.weight.data[0] = 0.5
    net.edit(batch=2)
    text = net.to_text()
    net.edit(size=size)
    assert_outputs(net, run_module(module, net))
    net.undo()
    assert net.to_text() == text
    assert_outputs(net, run_module(module, net))
    net.redo()
    blob = net.blobs[net.inputs[0]]
    blob.reshape(3, 3, 16, 12)
    (data := blob.data)[...] = create_inputs(name, 3, [(3, 16, 12)])[0].numpy()
    net.forward()
    assert data.any() and np.shares_memory(data, blob.data)
    assert_outputs(net, run_module(module, net))


def test_the_stepper_retraces_a_reshaped_input_and_a_bypass_survives_it():
    module, net = import_model("unet")
    stepper = caffe.Stepper(net)
    net.bypass("middle.2")
    net.blobs["image"].reshape(1, 3, 7, 9)
    net.blobs["image"].data = create_inputs("unet", 1, [(3, 7, 9)])[0]
    stepper.sync_with_net()
    net.bypass("middle.2", False)
    stepper.rerun(stepper.layer_count)
    assert_outputs(net, run_module(module, net))


def test_a_size_that_the_model_refuses_changes_nothing():
    _, net = import_model("1d")
    expected = net.forward()
    with pytest.raises(caffe.CaffeLabError, match="cannot be traced again"):
        net.edit(size=2)
    assert_outputs(net, expected)


def test_a_size_that_only_the_source_refuses_gives_a_warning():
    net = caffe.load_model(Lambda(lambda x: x.relu() if x.shape[2] == 4 else 1 / 0).eval(), (1, 2, 4, 4))
    with pytest.warns(caffe.errors.CaffeLabWarning, match=r"keep their settings.*ZeroDivisionError"):
        net.edit(size=6)
    assert net.blobs[net.outputs[0]].shape == (1, 2, 6, 6)


def test_size_means_the_height_and_width_of_a_channels_last_input():
    module = Lambda(lambda self, x: self.conv(x.permute(0, 3, 1, 2)), conv=torch.nn.Conv2d(3, 2, 3)).eval()
    ramp = np.broadcast_to(np.linspace(0.1, 0.9, 6, dtype=np.float32)[:, None, None], (1, 6, 8, 3))
    net = caffe.load_model(module, ramp)
    net.edit(size=(12, 10))
    x = net.blobs[net.inputs[0]].data
    assert x.shape == (1, 12, 10, 3)
    assert (np.diff(x, axis=1) > 0).all()  # It is stretched, not tiled.
    net.forward()
    assert_outputs(net, run_module(module, net))


def test_the_form_edits_a_repeated_message():
    net = caffe.load_model(Lambda(lambda x: x[:, 1:, ::2]).eval(), (1, 3, 4))
    node = net.graph.get_main_output().producer
    (field,) = build_layer_fields(net.runtime.read(), node)
    assert '{"axis": 2, "step": 2}' in field.value
    net.edit(node.name, **field.to_settings(field.value.replace('"step": 2', '"step": 4')))
    assert net.blobs[net.outputs[0]].shape == (1, 2, 1)


@for_each_model
def test_an_edited_net_exports_to_onnx(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    _, net = import_model(name)
    net.insert(net.graph.get_main_output().producer.name, "GELU")
    layer = next(name for name, blobs in net.params.items() if blobs[0].data.ndim > 1)
    net.set_weights(layer, 0.5, at=0)
    net.export_onnx(tmp_path / "edited.onnx", verify=False)
    net.edit(batch=3)
    inputs = {blob: x.numpy() for blob, x in zip(net.inputs, create_inputs(name, 3))}
    net.forward(**inputs)
    assert_outputs(
        net, dict(zip(net.outputs, onnxruntime.InferenceSession(tmp_path / "edited.onnx").run(None, inputs)))
    )


@pytest.mark.parametrize("name", [*MODELS, "opaque"])
def test_the_gpu_gives_the_results_of_the_cpu(name, cupy):
    if name == "opaque":
        module = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(3))).eval()
        reference = caffe.load_model(module, (2, 4), opaque=["1"], device="cpu")
    else:
        _, reference = import_model(name)
    results = []
    for device in ("cpu", "gpu"):
        (net := copy.copy(reference)).device = device
        outputs = net.forward()
        net.clear_param_diffs()
        diffs = net.backward(**{blob: np.cos(array) for blob, array in outputs.items()})
        results.append([*outputs.values(), *diffs.values(), *(p.diff for ps in net.params.values() for p in ps)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-4)


def apply_random_edit(net, generator):
    layer = generator.choice([node.name for node in net.graph.nodes if not node.is_input])
    modules = [path for node in net.graph.nodes for path in node.spec.output_of] or [layer]
    generator.choice(
        [
            lambda: net.insert(layer, generator.choice(["GELU", "ReLU", "LayerNorm", "BatchNormalization", "Mul"])),
            lambda: net.remove(generator.choice([layer, *modules[:1]])),
            lambda: net.bypass(generator.choice([layer, *modules[:1]])),
            lambda: net.edit(layer, type="TanH"),
            lambda: net.edit(layer, num_output=generator.randint(2, 6)),
            lambda: net.edit(batch=generator.randint(1, 3)),
            lambda: net.pin(layer, 1, at=0),
        ]
    )()


@for_each_model
def test_random_edits_replay_save_and_undo(name, tmp_path):
    _, original = import_model(name)
    for seed in range(3):
        net, generator = copy.copy(original), random.Random(seed)
        caffe.set_random_seed(seed)
        while len(net.history) < 4:
            text = net.to_text()
            try:
                apply_random_edit(net, generator)
            except caffe.CaffeLabError:
                assert net.to_text() == text
        expected = {output: net.blobs[output].data.copy() for output in net.outputs}
        reopened = caffe.Net(*net.save_model(tmp_path / f"{seed}.prototxt"), engine="plain")
        reopened.forward(**{blob: net.blobs[blob].data for blob in net.inputs})
        assert_outputs(reopened, expected)
        exec(net.to_python(), {"net": (replayed := copy.copy(original))})
        assert replayed.to_text() == net.to_text()
        while net.history:
            net.undo()
        assert net.to_text() == original.to_text()
        assert_outputs(net, original.forward())


REOPEN = """
import sys
sys.modules["torch"] = None
import numpy as np
import caffelab as caffe
for stem in sys.argv[1:]:
    net, arrays = caffe.Net(f"{stem}.prototxt", f"{stem}.caffemodel"), np.load(f"{stem}.npz")
    outputs = net.forward(**{name: arrays[name] for name in net.inputs})
    print(all(np.allclose(array, arrays[name], 1e-4, 1e-5) for name, array in outputs.items()))
"""


def test_edited_nets_reopen_without_pytorch(tmp_path):
    for name in MODELS:
        _, net = import_model(name)
        net.insert(net.graph.get_main_output().producer.name, "GELU")
        net.save_model(tmp_path / f"{name}.prototxt")
        np.savez(tmp_path / f"{name}.npz", **{blob: net.blobs[blob].data for blob in net.inputs + net.outputs})
    assert run_python("-c", REOPEN, *(tmp_path / name for name in MODELS)) == ["True"] * len(MODELS)


@for_each_model
def test_training_matches_pytorch(name):
    module, net = import_model(name)
    inputs, optimizer = create_inputs(name, 4), torch.optim.SGD(module.parameters(), 0.1, 0.9)
    labels = torch.randint(3, (4, 16, 16) if name == "unet" else (4,), generator=torch.Generator().manual_seed(0))
    for _ in range(3):
        optimizer.zero_grad()
        outputs = module.train()(*inputs)
        torch.nn.functional.cross_entropy(outputs[0] if isinstance(outputs, tuple) else outputs, labels).backward()
        optimizer.step()
    solver = caffe.ArraySolver(net, dict(zip(net.inputs, inputs)), labels, type="SGD", base_lr=0.1, shuffle=False)
    solver.step(3)
    assert_state_dicts_match(net.get_state_dict(), module.state_dict())


def test_a_new_head_learns_and_loads_into_pytorch():
    module, net = import_model("resnet")
    (x,), y = create_inputs("resnet", 10), torch.arange(10) % 5
    net.edit("4", num_output=5)
    caffe.train(net, x + torch.nn.functional.one_hot(y).float().repeat(1, 5)[:, :24].reshape(10, 3, 8, 1), y, epochs=2)
    module[4] = torch.nn.Linear(4, 5)
    module.load_state_dict(net.get_state_dict())
    net.forward()
    assert_outputs(net, run_module(module, net))


def test_the_train_phase_updates_statistics_as_pytorch_does():
    module, net = import_model("resnet")
    net.edit(phase=caffe.TRAIN, batch=4)
    net.forward(**dict(zip(net.inputs, create_inputs("resnet", 4))))
    assert_outputs(net, run_module(module.train(), net))
    assert_state_dicts_match(net.get_state_dict(), module.state_dict())
