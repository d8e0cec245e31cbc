"""Data: batches from an LMDB or a LevelDB of Datum messages."""

import numpy as np
from google.protobuf.message import DecodeError

from ...arrays import Array
from ...errors import CaffeLabError, prefix_errors
from ...formats.blobs import datum_to_array
from ...formats.database import Record, open_database
from ...formats.images.conversion import decode_like_opencv
from ...formats.schema import Unsigned
from ...proto.caffe_pb2 import DataParameter, Datum
from ..registry import register_layer
from .reader import BatchLoader, Reader
from .stream import Seed, get_sample_indices


class DatabaseLoader(BatchLoader):
    def __init__(self, layer: Reader) -> None:
        super().__init__(layer)
        self._database = open_database(self.param.source, DataParameter.DB.Name(self.param.backend))
        self._is_color = True if self.param.force_encoded_color else self.transform.is_color
        self._count = self._database.count_records() if self.param.shuffle else 0
        (first,) = self._database.read_records([0])
        sample, _ = self._parse_record(first)
        with prefix_errors(self._describe_record(first)):
            self.shapes = [self.transform.get_output_shape(sample.shape), ()]

    def read_batch(self, batch_index: int, seed: Seed) -> list[Array]:
        first = self.get_first_position(batch_index, seed)
        positions = (
            get_sample_indices(first, self.batch_size, self._count, seed)
            if self._count
            else np.arange(first, first + self.batch_size)
        )
        records = self._database.read_records(positions.tolist())
        samples, labels = zip(*map(self._parse_record, records))
        batch = self.transform(samples, lambda index: self._describe_record(records[index]), batch_index, seed)
        return [batch, np.array(labels, self.dtype)]

    def _parse_record(self, record: Record) -> tuple[Array, int]:
        try:
            datum = Datum.FromString(record.value or b"")  # A damaged index lists keys that have no value.
            if datum.encoded:
                sample = decode_like_opencv(datum.data, self._is_color, self.transform.value_range)
            else:
                sample = datum_to_array(datum)
            if sample.size:
                return sample, datum.label
            problem = "it is an empty Datum, or none. Build the database again."
        except DecodeError:
            problem = "it is damaged, or is not a Datum. Build the database again."
        except CaffeLabError as error:
            problem = str(error)
        raise CaffeLabError(f"{self._describe_record(record)}: {problem}")

    def _describe_record(self, record: Record) -> str:
        return f"{self.param.source}, {record}"


@register_layer("Data")
class Data(Reader):
    """The records in the order of their keys, cyclically. A second top gives their labels."""

    param_field = "data_param"
    top_count = (1, 2)
    loader_class = DatabaseLoader

    class DataParameter:  # NVCaffe's and Intel's additions, of which only `shuffle` changes a result
        shuffle: bool = False
        threads: Unsigned = 0
        parser_threads: Unsigned = 0
        cache: bool = False
        precache: bool = False

    class TransformationParameter:
        use_gpu_transform: bool = False
        value_range: list[float]  # caffelab's: the values of black and white in the images that a data layer decodes
