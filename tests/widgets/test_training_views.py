"""The training view and the digit pad, from Python."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import caffelab as caffe
from caffelab.plots.curves import Chart, Line, build_chart_state
from caffelab.plots.tiles import get_palette
from caffelab.widgets.kernel_sync import sync_steppers
from tests.support.datasets import (
    create_pixels,
    create_solver_from_text,
    format_data_layer,
    format_dense_layer,
    get_flat_weights,
    serialize_datums,
    write_database,
)
from tests.support.nets import define_inputs, define_layer

RANDOM = np.random.default_rng(0)


X, Y = RANDOM.random((20, 1, 6, 6), np.float32), RANDOM.integers(3, size=20)


FILTERS = 'convolution_param { num_output: 4 kernel_size: 3 weight_filler { type: "xavier" } }'


TEXT = (
    define_inputs(data=(1, 1, 6, 6))
    + define_layer("conv", "Convolution", "data", "conv", FILTERS)
    + format_dense_layer("ip", "conv", 3)
)


SEVEN = [[(0.2, 0.1), (0.8, 0.1), (0.4, 0.9)]]


def create_solver(text=TEXT, x=X, **options):
    return caffe.ArraySolver(text, x, Y, test=(x, Y), batch_size=5, random_seed=1, **options)


def send_request(view, action, **arguments):
    view.panel._dispatch_request(None, {"action": action, **arguments}, [])


def run_in_event_loop(coroutine):
    """In a thread, since Playwright may have a loop running in this one."""
    with ThreadPoolExecutor() as pool:
        pool.submit(asyncio.run, coroutine).result()


def train_until_stopped(view):
    async def send_heartbeats():
        view.start()
        while view.is_running:
            send_request(view, "heartbeat")
            await asyncio.sleep(0.01)

    run_in_event_loop(send_heartbeats())


def test_the_view_does_not_affect_training_and_stops_at_max_iter():
    reference, view = create_solver(), caffe.TrainingView(create_solver())
    reference.solve()
    view.step()
    view.walk().stepper.run_to("conv", backward=True)
    train_until_stopped(view)
    assert (view.panel.view_state["iteration"], view.lab, view.panel.error) == (40, None, "")
    np.testing.assert_allclose(get_flat_weights(view.solver.net), get_flat_weights(reference.net), atol=1e-6)
    for chart, name in zip(view.panel.view_state["charts"], ("loss", "accuracy")):
        shown = {line["label"]: float(line["value"]) for line in chart["lines"]}
        assert shown == pytest.approx(
            {role: reference.curves[f"{role} {name}"].last for role in ("train", "test")}, 0.01
        )
    assert view.render_static_preview()["image/png"].startswith(b"\x89PNG")


def test_a_run_ends_on_solver_stop_or_without_heartbeats(monkeypatch):
    view = caffe.TrainingView(solver := create_solver(epochs=10**6))
    solver.add_callback(lambda: None, lambda: solver.iter == 6 and solver.stop())
    train_until_stopped(view)
    assert (view.panel.view_state["iteration"], view.panel.error) == (7, "")

    async def send_one_heartbeat():
        view.start()
        send_request(view, "heartbeat")
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    monkeypatch.setattr("caffelab.widgets.time_slicing.BUDGET_SECONDS", 0.1)
    view = caffe.TrainingView(create_solver(epochs=10**6))
    run_in_event_loop(send_one_heartbeat())
    assert view.is_running
    assert 0 < view.solver.iter < 10**5


def test_norms_and_thumbnails_match_the_net():
    solver = create_solver(type="SGD", momentum=0, base_lr=0.5)
    view, before = caffe.TrainingView(solver), get_flat_weights(solver.net)[:40]
    solver.step()
    after, view_state = get_flat_weights(solver.net)[:40], view.panel.view_state
    update = np.linalg.norm(before - after)
    assert [float(text) for text, _ in view_state["layers"][0]["bars"]] == pytest.approx(
        [update / 0.5, update / np.linalg.norm(after)], rel=0.05
    )
    colours = np.frombuffer(get_palette(True), np.uint32).tolist()
    for thumbnails, maps in zip(
        view_state["thumbnail_grids"][::2], (solver.net.params["conv"][0].data[:, 0], solver.net.peek("conv")[0])
    ):
        shades = np.reshape(
            [colours.index(pixel) for pixel in np.frombuffer(thumbnails["pixels"], np.uint32)], maps.shape
        )
        np.testing.assert_allclose(shades / 127 - 1, maps / abs(maps).max(axis=(1, 2), keepdims=True), atol=0.02)


def test_a_walk_shows_the_gradient_that_the_update_then_applies():
    solver = create_solver(
        TEXT.replace('bottom: "conv"', 'bottom: "d"').replace(
            'layer { name: "ip"', define_layer("d", "Dropout", "conv", "d") + 'layer { name: "ip"'
        ),
        type="SGD",
        momentum=0,
    )
    view = caffe.TrainingView(solver)
    stepper, stages = view.walk().stepper, [view.panel.stage]
    for _ in range(2):
        stepper.go_to((stepper.position // stepper.layer_count + 1) * stepper.layer_count)
        stages.append(view.panel.stage)
    blob = solver.net.params["conv"][0]
    expected = blob.data - 0.01 * blob.diff
    view.step()
    assert [*stages, view.panel.stage] == ["forward", "backward", "update", "done"]
    np.testing.assert_allclose(blob.data, expected, atol=1e-7)
    assert (stepper.cursor.role, stepper.cursor.diff) == ("param", True)


def test_an_invalid_rate_is_rejected_and_divergence_stops_the_run():
    view = caffe.TrainingView(create_solver(type="SGD"))
    send_request(view, "rate", text="fast")
    assert "must be a number" in view.panel.error
    send_request(view, "rate", text="1e25")
    train_until_stopped(view)
    assert "The first bad layer is" in view.panel.error
    send_request(view, "heartbeat")  # a heartbeat that was already queued
    assert view.panel.error
    assert view.panel.view_state["rollback"]["label"] == "Continue from iteration 0 at rate 0.01"
    send_request(view, "roll_back")
    assert (view.is_running, view.panel.error, view.panel.view_state["rollback"]) == (True, "", None)
    train_until_stopped(view)
    reference = create_solver(type="SGD")
    reference.solve()
    np.testing.assert_allclose(get_flat_weights(view.solver.net), get_flat_weights(reference.net), atol=1e-6)


def test_a_rollback_is_offered_when_the_loss_has_risen_but_is_finite():
    view = caffe.TrainingView(solver := create_solver())
    solver.step(25)
    assert view.panel.view_state["rollback"] is None
    solver.learning_rate = 3
    solver.step(5)
    assert "The loss has risen" in view.panel.view_state["rollback"]["text"]
    assert view.panel.view_state["rollback"]["label"] == "Continue from iteration 25 at rate 0.001"


def test_the_pad_follows_a_solvers_net_without_changing_it():
    solver = create_solver(x=X * 4 - 1)
    with pytest.raises(caffe.CaffeLabError, match="training step first"):
        caffe.DigitPad(solver)
    solver.step()
    pad, reference = caffe.DigitPad(solver.net), caffe.Net.from_text(TEXT)
    reference.share_with(solver.net)
    assert pad.view_state["classes"] == []
    batch = solver.net.blobs["data"].data.copy()
    pad.draw(SEVEN)
    np.testing.assert_array_equal(solver.net.blobs["data"].data, batch)
    drawing = pad.stepper.net.blobs["data"].data.copy()
    for _ in range(2):
        scores = np.exp(reference.forward(data=drawing)["ip"][0])
        assert [entry["fraction"] for entry in pad.view_state["classes"]] == pytest.approx(scores / scores.sum(), 1e-4)
        solver.step(10)
        sync_steppers()


def test_the_pad_reads_for_a_solver_file_with_a_database(tmp_path):
    database = write_database(tmp_path / "db", serialize_datums(create_pixels(20, 1, 6, 6) // 200 * 255, Y))
    head = define_layer("loss", "SoftmaxWithLoss", "ip label", "loss")
    text = format_data_layer(database, 5, "scale: 0.5") + format_dense_layer("ip", "data", 3) + head
    solver = create_solver_from_text(tmp_path, text, base_lr=1e-5)
    solver.step()
    pad = caffe.DigitPad(solver)
    pad.draw(SEVEN)
    assert pad.stepper.net.preprocessing == caffe.Preprocessing(scale=0.5)
    assert sum(entry["fraction"] for entry in pad.view_state["classes"]) == pytest.approx(1)


@pytest.mark.parametrize(
    "middle",
    [
        define_layer("m", "Convolution", "data", "m", FILTERS),
        define_layer("m", "Convolution", "data", "m", FILTERS.replace("size: 3", "size: 1")),
        define_layer("m", "PReLU", "data", "m", "prelu_param { channel_shared: true }"),
        define_layer("m", "Scale", "data", "m", "scale_param { num_axes: -1 }"),
        define_layer("m", "BatchNorm", "data", "m", "batch_norm_param { scale_bias: true }"),
        define_layer("p", "Parameter", "", "p", "parameter_param { shape { dim: 3 } }")
        + define_layer("m", "Bias", "data p", "m"),
    ],
)
def test_any_layers_weights_are_shown(middle):
    text = define_inputs(data=(1, 3, 6, 6)) + middle + format_dense_layer("ip", "m", 3)
    view = caffe.TrainingView(create_solver(text, X.repeat(3, axis=1)))
    view.step()
    for row in view.panel.view_state["layers"]:
        view.select(row["index"])
        for thumbnails in view.panel.view_state["thumbnail_grids"]:
            assert len(thumbnails["pixels"]) == 4 * thumbnails["count"] * thumbnails["height"] * thumbnails["width"] > 0


@pytest.mark.parametrize("values", [[1], [0, 0], [-3, 2], [1e-30, 1e30], [np.nan, np.inf], [5, 5.0001], [1e-3, 1]])
def test_every_point_lies_inside_its_chart(values):
    view_state = build_chart_state(
        Chart("Loss", [Line("train loss", np.arange(len(values)), np.array(values, float))]), len(values)
    )
    points = np.array(
        view_state["lines"][0]["path"].removeprefix("M").removesuffix("h0").replace("L", " ").split(), float
    )
    assert ((points >= 0) & (points <= 100)).all()
    assert (view_state["down"][0][0], view_state["down"][-1][0]) == pytest.approx((100, 0))


def test_the_zoos_lenet_reads_held_out_and_drawn_digits():
    net = caffe.zoo.load("lenet")
    assert net.forward()["prob"].argmax() == 3
    pad, turn = caffe.DigitPad(net), np.linspace(0, 2 * np.pi, 30)
    ring = np.stack([0.2 * np.cos(turn), 0.2 * np.sin(turn)], axis=1)
    drawings = {7: SEVEN, 1: [[(0.1, 0.1), (0.1, 0.3)]], 0: [ring * [1, 1.5]], 8: [ring, ring + np.array([0, 0.4])]}
    for digit, strokes in drawings.items():
        pad.draw(strokes)
        assert max(pad.view_state["classes"], key=lambda entry: entry["fraction"])["name"] == str(digit)
        assert net.blobs["prob"].data.argmax() == digit
    with pytest.raises(caffe.CaffeLabError, match="list of strokes"):
        pad.draw([[1, 2, 3]])
    net.blobs["data"].data[...] = 0.5
    sync_steppers()
    assert (pad.strokes, pad.view_state["classes"]) == ([], [])
    pad.draw(SEVEN)
    pad.clear()
    assert pad.view_state["classes"] == []
    assert not net.blobs["data"].data.any()
    x, y = caffe.zoo.digits()[1]
    net.blobs["data"].reshape(*x.shape)
    assert np.mean(net.forward(data=x)["prob"].argmax(axis=1) == y) >= 0.96
    with pytest.raises(caffe.CaffeLabError, match="N×1×H×W"):
        caffe.DigitPad(caffe.zoo.load("filters"))
