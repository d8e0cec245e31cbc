"""Random clicks and cell runs on a lab. Clicks go through the views' request dispatcher."""

import io

import numpy as np
from PIL import Image

import caffelab as caffe
from caffelab.widgets.edit_view import PAGES
from caffelab.widgets.kernel_sync import sync_steppers
from tests.support.pane_requests import send_request


def encode_random_image(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (4, 4, 3), np.uint8)
    Image.fromarray(pixels).resize((20, 20)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def register_fragile_layer(behavior):
    """Register the layer type "Fragile", as running its cell does. `behavior` is a factor, or "raise"."""

    @caffe.register_layer("Fragile")
    class Fragile(caffe.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            if behavior == "raise":
                raise ValueError("Fragile has failed.")
            top[0].data[...] = behavior * bottom[0].data

        def backward(self, top, propagate_down, bottom):
            bottom[0].diff[...] = top[0].diff


class LabActions:
    """Each `click_*` method sends a request to a view, and each `execute_*` method is a notebook cell."""

    def __init__(self, lab, random, sizes):
        self.lab, self.net, self.random, self.sizes = lab, lab.net, random, sizes
        self.log = []

    def run_random_action(self):
        names = [name for name in dir(self) if name.startswith(("click_", "execute_"))]
        name = self.random.choice(names + ["click_tab"] * 4 + ["click_step", "click_undo", "click_in_tab"] * 2)
        self.log.append(name)
        try:
            getattr(self, name)()
        except (caffe.CaffeLabError, ValueError) as error:
            assert name.startswith("execute_")
            assert isinstance(error, caffe.CaffeLabError) or "Fragile" in str(error)
        if name.startswith("execute_"):
            sync_steppers()

    def _send(self, view, action, *buffers, **arguments):
        self.log[-1] += f" {action} {arguments}"
        send_request(view, action, *buffers, **arguments)

    def _open_tab(self, name):
        send_request(self.lab.tabs, "select_tab", name=name)
        return self.lab.view(name)

    def _choose_node(self):
        return self.random.choice(self.lab.stepper.graph.nodes)

    def click_tab(self):
        self._send(self.lab.tabs, "select_tab", name=self.random.choice(self.lab.tabs.view_state["names"]))

    def click_step(self):
        move = self.random.choice(["forward", "backward", "undo", "undo", "reset", "rerun", "run"])
        self._send(self.lab.controls, "step", move=move)

    def click_timeline(self):
        self._send(self.lab.controls, "scrub", position=self.random.randint(0, 2 * self.lab.stepper.layer_count))

    def click_target(self):
        self._send(self.lab.controls, "target", text=self.random.choice(["", "1", "3"]))

    def click_layer(self):
        self._send(self.lab.graph, "find", text=self._choose_node().name)

    def click_upload(self):
        self._send(self.lab.controls, "upload", encode_random_image(self.random.randrange(99)), name="a.png")

    def click_in_tab(self):
        choose = self.random.choice
        requests = {
            "Maps": [("set", {"order": choose(["index", "strength", "class"])})],
            "Picture": [("prepare", {"preset": choose(["pytorch-imagenet", "caffe-imagenet"])})],
            "Why": [
                ("set", {"method": choose(["grad_cam", "input_gradient", "switch_off"])}),
                ("target", {"index": 2}),
            ],
            "Params": [("show", {"page": choose(PAGES)}), ("show", {"all_edits": choose([False, True])})],
            "Health": [("run_report", {})],
        }
        if self.lab.tab in requests:
            action, arguments = choose(requests[self.lab.tab])
            self._send(self.lab.view(self.lab.tab), action, **arguments)

    def click_setting(self):
        node = self.random.choice([node for node in self.lab.stepper.graph.nodes if node.slots])
        name = self.random.choice(["kernel_size", "num_output"] if node.type == "Convolution" else ["num_output"])
        arguments = {"value": self.random.choice([1, 3, 5]), "gesture": self.random.randrange(2), "key": node.key}
        self._send(
            self._open_tab("Params"), "set", path=[name], restore_weights=self.random.random() < 0.5, **arguments
        )

    def click_rewire(self):
        operation, layer_type = self.random.choice([("insert", "Fragile")] * 2 + [("bypass", ""), ("remove", "")])
        if operation == "insert" or self.lab.stepper.graph.nodes[self.lab.stepper.cursor.layer].layer.is_elementwise:
            self._send(self._open_tab("Params"), "rewire", operation=operation, layer_type=layer_type)

    def click_undo(self):
        self._send(self._open_tab("Params"), "history", back=self.random.random() < 0.7)

    def execute_select(self):
        self.lab.stepper.select(sample=self.random.randrange(2), channel=self.random.randrange(3))

    def execute_set_picture(self):
        self.net.set_picture(encode_random_image(self.random.randrange(99)))

    def execute_forward(self):
        self.net.forward()

    def execute_undo(self):
        self.net.undo()

    def execute_resize(self):
        self.net.edit(size=self.random.choice(self.sizes))

    def execute_scale_channel(self):
        self.net.scale_channel(self._choose_node().index, 0, self.random.choice([0, 3]))

    def execute_write_weights(self):
        self.random.choice(list(self.net.params.values()))[0].data[...] *= -1.5

    def execute_set_metadata(self):
        if self.random.random() < 0.5:
            self.net.labels = [f"label {self.random.randrange(99)}" for _ in range(5)]
        else:
            self.net.preprocessing = caffe.Preprocessing(mean=100, scale=self.random.choice([0.01, 0.02]))

    def execute_layer_class(self):
        register_fragile_layer(behavior := self.random.choice(["raise", 2, -1, float("nan")]))
        self.log[-1] += f" {behavior}"
