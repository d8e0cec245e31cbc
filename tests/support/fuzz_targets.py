"""Fuzz targets. Each generates one input from `random`, in the working directory, and uses it as a user would."""

import io
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from operator import attrgetter
from pathlib import Path

import numpy as np
import onnx
from google.protobuf import text_format
from PIL import Image
from safetensors.numpy import save as serialize_safetensors

import caffelab as caffe
from caffelab.formats.prototxt import parse_definition
from caffelab.formats.schema import new_message
from caffelab.interop.onnx.converters.registry import CONVERTERS
from caffelab.interop.onnx.reading import iterate_messages
from caffelab.layer_types.base import get_settings
from caffelab.proto import caffe_pb2
from caffelab.zoo import densenet
from tests.support.datasets import (
    create_pixels,
    format_data_layer,
    format_dense_layer,
    serialize_datums,
    write_database,
)
from tests.support.fork_cases import FORKS
from tests.support.layer_cases import BVLC, Case, format_dims
from tests.support.math_cases import MATH_CASES
from tests.support.model_files import V0_NET, V1_NET
from tests.support.mutation import (
    EDGE_FLOATS,
    EDGE_INTEGERS,
    EDGE_STRINGS,
    choose_edge_value,
    corrupt_bytes,
    corrupt_text,
    mutate_message,
)
from tests.support.nets import define_inputs, define_layer, generate_random_prototxt
from tests.support.onnx_models import MODELS, parse_model

HAS_H5PY = find_spec("h5py") is not None
if HAS_H5PY:
    import h5py

MEAN = caffe.io.array_to_blobproto(np.ones((1, 3, 6, 7)))
WINDOWS = "# 0\na.png\n3\n6\n7\n2\n1 0.9 1 1 4 4\n0 0.1 0 0 5 3\n"
DATA_LAYER_SETTINGS = {
    "Data": 'data_param { source: "db" batch_size: 2 backend: LMDB } transform_param { mean_file: "mean" }',
    "ImageData": 'image_data_param { source: "images" batch_size: 2 } transform_param { crop_size: 4 }',
    "WindowData": 'window_data_param { source: "windows" batch_size: 4 } transform_param { crop_size: 4 }',
    "HDF5Data": 'hdf5_data_param { source: "files" batch_size: 2 }',
    "MemoryData": "memory_data_param { batch_size: 2 channels: 1 height: 2 width: 2 }",
    "DummyData": f'dummy_data_param {{ shape {format_dims(2, 3)} data_filler {{ type: "gaussian" }} }}',
}
LAYERS = [
    *BVLC,
    *FORKS,
    *MATH_CASES,
    *(Case(layer_type, settings, [], tops="data label") for layer_type, settings in DATA_LAYER_SETTINGS.items()),
    Case("HDF5Output", 'hdf5_output_param { file_name: "out.h5" }', [(2, 3), (2,)], tops=""),
    Case("Input", f"input_param {{ shape {format_dims(2, 3)} }}", []),
]
CLASSIFIER = (
    define_inputs(x=(2, 3), label=(2,))
    + format_dense_layer("a", "x", 4)
    + define_layer("loss", "SoftmaxWithLoss", "a label", "loss")
)
SOLVER = f"""net_param {{ {CLASSIFIER} }} base_lr: 0.1 lr_policy: "step" stepsize: 1 gamma: 0.5 momentum: 0.9
test_iter: 1 test_interval: 1 display: 1 snapshot: 2 snapshot_prefix: "run" max_iter: 2"""
_COMMON_FIELDS = ["param", "loss_weight", "propagate_down", "phase", "include", "blobs", "loss_param", "bottom", "top"]


def write_data_files():
    """Write the files that the data layers read."""
    Image.fromarray(create_pixels(6, 7, 3)).save("a.png")
    write_database("db", serialize_datums(create_pixels(3, 3, 6, 7)))
    if HAS_H5PY:
        with h5py.File("rows.h5", "w") as file:
            file["data"], file["label"] = np.ones((3, 3, 6, 7)), [0, 1, 2]
    texts = {"images": "a.png 0\na.png 1\n", "windows": WINDOWS, "files": "rows.h5\n"}
    for name, content in {**texts, "mean": MEAN.SerializeToString()}.items():
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_input(content, name="fuzzed"):
    Path(name).write_bytes(content)
    return name


def corrupt_message(random, message):
    if random.random() < 0.5:
        return corrupt_bytes(random, message.SerializePartialToString())
    for _ in range(random.choice([1, 1, 3])):
        mutate_message(random, message)
    return message.SerializePartialToString()


def exercise_net(random, net):
    """Run, inspect and edit `net`. A CaffeLabError in one step must leave the later steps usable."""
    edge_values = (
        [0, 1, random.choice(EDGE_FLOATS), random.choice(EDGE_INTEGERS)] if random.random() < 0.3 else [0, 0.3, 0.7, 1]
    )

    def generate_values(name):
        shape, generator = net.blobs[name].shape, np.random.default_rng(random.getrandbits(32))
        return generator.choice(edge_values, shape) if np.prod(shape) < 10**5 else edge_values[-1]

    def edit():
        node = random.choice(net.graph.nodes[-2:])
        fields = [f for f in node.layer.param.DESCRIPTOR.fields if not f.message_type] if node.layer.param else []
        if fields and random.random() < 0.8:
            net.edit(node.index, **{(field := random.choice(fields)).name: choose_edge_value(random, field)})
        else:
            net.edit(**{random.choice(["size", "batch"]): random.choice(EDGE_INTEGERS)})

    for step in (
        lambda: net.forward(**{name: generate_values(name) for name in net.inputs}),
        lambda: net.backward(**dict.fromkeys(net.outputs, 1)),
        lambda: [(blob.data, blob.diff) for blob in net.blobs.values()],
        lambda: (str(net.summary()), net._repr_svg_(), net.to_text()),
        edit,
        net.forward,
        net.undo,
    ):
        with suppress_input_errors():
            step()


class suppress_input_errors(suppress):
    def __init__(self):
        super().__init__(caffe.CaffeLabError)

    def __exit__(self, error_type, error, traceback):
        assert "array in place of" not in str(error)  # That would be a bug in the layer.
        assert "Out of memory" not in str(error), "in a container, the process would have been killed"
        return super().__exit__(error_type, error, traceback)


def fuzz_layers(random):
    case = random.choice(LAYERS)
    shapes = [x if isinstance(x, tuple) else np.shape(x) for x in case.bottoms]
    if shapes and random.random() < 0.4:  # Sizes that were equal stay so, or most cases would end at the first check.
        other = {random.choice(random.choice(shapes) or [1]): random.choice(EDGE_INTEGERS[:21]) for _ in range(2)}
        rank = random.choice([9, 9, 9, 9, 0, 1, 2, 3])
        shapes = [[other.get(size, size) for size in shape[:rank]] + [1] * (random.random() < 0.05) for shape in shapes]
    bottoms = {f"x{index}": shape for index, shape in enumerate(shapes)}
    net = parse_definition(
        define_inputs(**bottoms) + define_layer("it", case.layer_type, " ".join(bottoms), case.tops, case.settings)
    ).net
    spec = net.layer[-1]
    settings = [value for field, value in spec.ListFields() if field.name.endswith("_param")]
    settings = settings or [get_settings(spec, caffe.layer_types.registry.get_layer_class(case.layer_type))]
    for _ in range(random.choice([0, 1, 1, 1, 2, 3])):
        if settings[0] is not None and random.random() < 0.85:
            mutate_message(random, random.choice(settings))
        else:
            mutate_message(random, spec, _COMMON_FIELDS)
    path = write_input(text_format.MessageToString(net).encode())
    with suppress_input_errors():
        caffe.draw.draw_net(path, ext="dot")
    exercise_net(
        random, caffe.Net(path, random.choice([caffe.TRAIN, caffe.TEST]), engine=random.choice(["tuned", "plain"]))
    )


def fuzz_prototxts(random):
    readers = "".join(
        define_layer(layer_type, layer_type, "", f"data{i} label{i}", DATA_LAYER_SETTINGS[layer_type])
        for i, layer_type in enumerate(DATA_LAYER_SETTINGS)
    )
    text = random.choice([V0_NET, V1_NET, readers, *[generate_random_prototxt(random.randrange(1000), 4)] * 3])
    if random.random() < 0.5:
        path = write_input(corrupt_text(random, text))
    else:
        net = text_format.Parse(text, new_message("NetParameter"))
        for _ in range(random.choice([1, 2, 4])):
            mutate_message(random, random.choice([net, *net.layer, *net.layers]))
        path = write_input(text_format.MessageToString(net).encode())
    with suppress_input_errors():
        caffe.draw.draw_net(path, ext="dot")
    options = {"inputs": {}} if text == readers else random.choice([{}, {"partial": True}])
    exercise_net(random, caffe.Net(path, caffe.TEST, **options))


def fuzz_solvers(random):
    if random.random() < 0.3:
        content = corrupt_text(random, SOLVER)
    else:
        solver = text_format.Parse(SOLVER, new_message("SolverParameter"))
        for _ in range(random.choice([1, 2, 4])):
            mutate_message(random, solver)
        content = text_format.MessageToString(solver).encode()
    solver = caffe.get_solver(write_input(content))
    if max(solver.param.iter_size, *solver.param.test_iter, 0) < 100:  # Larger values are valid but slow.
        solver.step(2)
        solver.finish_run()


@cache
def create_snapshot_file(suffix):
    solver = caffe.get_solver(write_input(SOLVER.encode()), snapshot_format="HDF5" if "h5" in suffix else "BINARYPROTO")
    solver.step(2)
    return Path(f"run_iter_2.{suffix}").read_bytes()


def fuzz_caffemodels(random):
    message = caffe_pb2.NetParameter.FromString(create_snapshot_file("caffemodel"))
    for blob in random.choices(message.layer[2].blobs, k=random.randrange(3)):
        mutate_message(random, blob)
    net = caffe.Net.from_text(CLASSIFIER, weights=write_input(corrupt_message(random, message)))
    net.forward()


def corrupt_hdf5(random, content):
    if random.random() < 0.5:
        return corrupt_bytes(random, content)
    with h5py.File(buffer := io.BytesIO(content), "r+") as file:
        file.visit((names := []).append)
        del file[name := random.choice(names)]
        members = [
            np.zeros(0),
            np.nan,
            np.inf,
            -1,
            2**40,
            1j,
            True,
            "text",
            b"\xff",
            np.zeros((2, 0)),
            np.ones((4, 3), "f2"),
        ]
        members += [
            np.zeros(2, "i4, f4"),
            h5py.Empty("f"),
            h5py.SoftLink(f"/{name}"),
            h5py.SoftLink("/"),
            np.dtype("f4"),
        ]
        match random.randrange(6):
            case 0:
                file.create_group(name)
            case 1:
                file.create_dataset(name, random.choices([1, 3, *EDGE_INTEGERS[12:22]], k=2), "f4", chunks=(1, 1))
            case 2:
                file[name + random.choice(["0" * 5000, "²", "٣", "/0", "9" * 30])] = [1.0]
            case _:
                file[name] = random.choice(members)
    return buffer.getvalue()


def fuzz_hdf5_weights(random):
    caffe.Net.from_text(
        CLASSIFIER, weights=write_input(corrupt_hdf5(random, create_snapshot_file("caffemodel.h5")))
    ).forward()


def fuzz_solver_states(random):
    write_input(create_snapshot_file("caffemodel"), "run_iter_2.caffemodel")
    if random.random() < 0.5 and HAS_H5PY:
        write_input(create_snapshot_file("caffemodel.h5"), "run_iter_2.caffemodel.h5")
        content = corrupt_hdf5(random, create_snapshot_file("solverstate.h5"))
    else:
        content = corrupt_message(random, caffe_pb2.SolverState.FromString(create_snapshot_file("solverstate")))
    solver = caffe.get_solver(write_input(SOLVER.encode()))
    solver.restore(write_input(content))
    solver.step(1)
    solver.snapshot()


def read_twice(layer_type, source, other="fuzzed"):
    net = caffe.Net.from_text(
        define_layer(
            "it", layer_type, "", "data label", DATA_LAYER_SETTINGS[layer_type].replace(f'"{source}"', f'"{other}"')
        )
    )
    net.forward()
    net.forward()


def fuzz_mean_files(random):
    path = write_input(corrupt_message(random, caffe_pb2.BlobProto.FromString(MEAN.SerializeToString())))
    text = define_layer(
        "it", "ImageData", "", "data", DATA_LAYER_SETTINGS["ImageData"].replace("crop_size: 4", f'mean_file: "{path}"')
    )
    for read in (
        lambda: caffe.io.blobprotovector_str_to_arraylist(b"\n\x7f" + Path(path).read_bytes()[:127]),
        lambda: caffe.Net.from_text(text, inputs={}),
    ):
        with suppress_input_errors():
            read()
    caffe.Net.from_text(text).forward()


def create_corrupt_image(random):
    variants = ["PNG RGBA", "PNG P", "PNG I;16", "JPEG RGB", "JPEG CMYK", "GIF P", "BMP RGB", "TIFF F", "TIFF RGB"]
    file_format, mode = random.choice([*variants, "WEBP RGB", "PPM L"]).split()
    image, exif = Image.fromarray(create_pixels(6, 7)).convert(mode), Image.Exif()
    exif[0x112] = random.randrange(10)
    image.save(file := io.BytesIO(), file_format, exif=exif)
    return corrupt_bytes(random, file.getvalue())


def fuzz_images(random):
    path = write_input(create_corrupt_image(random), "fuzzed.png")
    for read in (caffe.io.load_image, lambda path: caffe.Preprocessing().apply(path, (3, 4, 4))):
        with suppress_input_errors():
            read(path)
    write_input(b"fuzzed.png 0")
    read_twice("ImageData", "images")


def fuzz_database_records(random):
    values, directory = serialize_datums(create_pixels(3, 3, 6, 7)), f"db{random.getrandbits(64)}"
    if random.random() < 0.7:
        datum = caffe_pb2.Datum.FromString(values[0])
        encoded = caffe_pb2.Datum(encoded=True, data=create_corrupt_image(random)).SerializeToString()
        values[random.randrange(3)] = random.choice([corrupt_message(random, datum), encoded])
        write_database(directory, values)
    else:
        file = Path(write_database(directory, values), "data.mdb")
        content = bytearray(file.read_bytes())
        offset = random.choice([0, 4096, 8192, len(content) - 600])  # the offsets of page headers and node tables
        content[offset : offset + 150] = corrupt_bytes(random, content[offset : offset + 150])[:150].ljust(150)
        file.write_bytes(content)
    net = caffe.Net.from_text(format_data_layer(directory, 2))
    net.forward()
    net.forward()


def fuzz_list_files(random):
    layer_type, source = random.choice([("ImageData", "images"), ("WindowData", "windows"), ("HDF5Data", "files")])
    write_input(corrupt_text(random, Path(source).read_text()))
    read_twice(layer_type, source)


def fuzz_hdf5_data(random):
    write_input(corrupt_hdf5(random, Path("rows.h5").read_bytes()), "fuzzed.h5")
    write_input(b"fuzzed.h5")
    read_twice("HDF5Data", "files")


def fuzz_checkpoints(random):
    tensors = dict(densenet.initialize_tensors((1, 1), 2, 3, 4, 3))
    if random.random() < 0.7:
        key = random.choice(list(tensors))
        shape = [random.choice([size, size, 0, 1, 3]) for size in tensors[key].shape][: random.choice([9, 9, 0, 1])]
        other = random.choice(
            [key, key, key.replace("1", str(random.choice(EDGE_INTEGERS))), random.choice(EDGE_STRINGS)]
        )
        del tensors[key]
        tensors[other] = np.full(shape, random.choice([1, 0, -1])).astype(random.choice(["f4", "f2", "i8", "u1"]))
        content = serialize_safetensors(tensors)
    else:
        content = corrupt_bytes(random, serialize_safetensors(tensors))
    caffe.zoo.load(write_input(content, "fuzzed.safetensors"), stem_strides=(1, 1)).forward()


def fuzz_onnx_models(random):
    model = parse_model(*random.choice(list(MODELS.values())))
    if random.random() < 0.3:
        data = b""
        for tensor in filter(attrgetter("raw_data"), model.graph.initializer):
            onnx.external_data_helper.set_external_data(tensor, "fuzzed.data", len(data), len(tensor.raw_data))
            data += tensor.raw_data
            tensor.ClearField("raw_data")
        write_input(corrupt_bytes(random, data) if data and random.random() < 0.3 else data, "fuzzed.data")
    for _ in range(random.choice([0, 1, 1, 2, 4])):
        node = random.choice(model.graph.node or [onnx.NodeProto()])
        match random.randrange(5):
            case 0:
                node.op_type = random.choice([*CONVERTERS, *(schema.name for schema in onnx.defs.get_all_schemas())])
            case 1:
                node.input.insert(
                    random.randrange(3), random.choice(["", "x", *(t.name for t in model.graph.initializer)])
                )
            case _:
                mutate_message(random, random.choice(list(iterate_messages(model))))
    content = model.SerializeToString()
    path = write_input(corrupt_bytes(random, content) if random.random() < 0.25 else content, "fuzzed.onnx")
    with warnings.catch_warnings(action="ignore", category=caffe.CaffeLabWarning):
        exercise_net(random, caffe.load_model(path, partial=random.random() < 0.3, engine="plain"))


def fuzz_net_specs(random):
    values = [
        *EDGE_INTEGERS,
        *EDGE_FLOATS,
        *EDGE_STRINGS,
        None,
        True,
        [],
        [1, 2],
        [[1], [2, 3]],
        {},
        {"type": 3},
        b"\xff",
        10**400,
        "\ud800",
    ]
    values += [np.ones(2), np.ones((2, 2)), np.array(3), np.float32(2), object(), 1j, {1: 2}, {"dim": [2, 3]}]
    spec, layer_type = caffe.NetSpec(), random.choice(LAYERS).layer_type
    spec.x = caffe.layers.Input(shape={"dim": [2, 4, 5, 6]})
    message = get_settings(
        new_message("LayerParameter", type=layer_type), caffe.layer_types.registry.get_layer_class(layer_type)
    )
    names = [
        *_COMMON_FIELDS,
        "ntop",
        "in_place",
        "name",
        *(list(message.DESCRIPTOR.fields_by_name) * 2 if message else ()),
    ]
    settings = {name: random.choice(values) for name in random.choices(names, k=random.randrange(4))}
    name = random.choice(["y"] * 9 + [random.choice([*EDGE_STRINGS, 3, None, "\ud800"])])
    spec[name] = getattr(caffe.layers, layer_type)(*[spec.x] * random.choice([1, 1, 1, 0, 2]), **settings)
    caffe.Net.from_text(str(spec.to_proto()))


# The number of inputs for each target in a quick run.
TARGETS = {
    fuzz_layers: 400,
    fuzz_prototxts: 60,
    fuzz_solvers: 40,
    fuzz_caffemodels: 100,
    fuzz_solver_states: 40,
    fuzz_mean_files: 40,
    fuzz_onnx_models: 150,
}
TARGETS |= {fuzz_images: 60, fuzz_database_records: 6, fuzz_list_files: 60, fuzz_checkpoints: 20, fuzz_net_specs: 200}
if HAS_H5PY:
    TARGETS |= {fuzz_hdf5_weights: 60, fuzz_hdf5_data: 30}
