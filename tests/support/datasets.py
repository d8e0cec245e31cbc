"""Small databases and solvers for tests."""

import numpy as np

import caffelab as caffe
from caffelab.formats.blobs import array_to_datum
from tests.support.nets import define_layer


def write_database(path, values, backend="LMDB"):
    records = [(b"%08d" % index, value) for index, value in enumerate(values)]
    if backend == "LMDB":
        import lmdb

        with lmdb.open(str(path), map_size=1 << 26) as database, database.begin(write=True) as transaction:
            transaction.cursor().putmulti(records)
    else:
        import plyvel

        with plyvel.DB(str(path), create_if_missing=True) as database:
            for key, value in records:
                database.put(key, value)
    return path


def serialize_datums(x, y=None):
    return [
        array_to_datum(sample, label).SerializeToString() for sample, label in zip(x, range(len(x)) if y is None else y)
    ]


def create_pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def format_data_layer(path, batch, transform="", extra_settings="", backend="LMDB", rule=""):
    settings = f'data_param {{ source: "{path}" batch_size: {batch} backend: {backend} {extra_settings} }}'
    return define_layer("data", "Data", "", "data label", f"{settings} transform_param {{ {transform} }} {rule}")


def format_dense_layer(name, bottom, outputs, extra_settings=""):
    settings = f'inner_product_param {{ num_output: {outputs} weight_filler {{ type: "xavier" }} }}'
    return define_layer(name, "InnerProduct", bottom, name, f"{settings} {extra_settings}")


def create_solver_from_text(directory, net, settings="", **fields):
    (directory / "net.prototxt").write_text(net)
    (directory / "solver.prototxt").write_text(f'net: "{directory}/net.prototxt"\n{settings}')
    defaults = {"base_lr": 0.1, "lr_policy": "fixed"}
    return caffe.get_solver(
        directory / "solver.prototxt", **{k: v for k, v in defaults.items() if k not in settings} | fields
    )


def get_flat_weights(net):
    return np.concatenate([blob.data.ravel() for blobs in net.params.values() for blob in blobs])


def read_labels(net, passes):
    return [int(label) for _ in range(passes) for label in net.forward(["label"])["label"].ravel()]
