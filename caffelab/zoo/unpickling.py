"""`torch.load` with `weights_only=True`, for files that hold other objects beside their tensors.

Each global that PyTorch does not allow is mapped to an inert placeholder. No module that the file names is imported,
and none of its functions is called.
"""

import io
import pickle
import re
import zipfile
from collections import OrderedDict
from typing import Any, Self

from ..errors import CaffeLabError

# Pickles call classes, private reconstructors, and these functions to rebuild ordinary data.
_DATA_CONSTRUCTOR = re.compile(
    r"(collections|datetime|functools|numpy|torch)\..*|.*\.([A-Z]|_[^_.])\w*"
    r"|builtins\.(bytes|dict|frozenset|getattr|list|object|range|slice|tuple)"
)
_SAVE_ADVICE = "Save it with torch.save(model.state_dict(), path)."


class Placeholder:
    """Replaces an instance. The name of its class is the original's, with the module."""

    state: object = None

    def __new__(cls, *arguments: object) -> Self:
        return super().__new__(cls)

    def __init__(self, *arguments: object) -> None:
        if not _DATA_CONSTRUCTOR.fullmatch(name := type(self).__name__):
            raise CaffeLabError(f"The checkpoint calls {name}, so loading it could run its code. {_SAVE_ADVICE}")

    def __setstate__(self, state: object) -> None:
        self.state = state


def load_archive(content: bytes) -> object:
    """Unpickle the zip archive that `torch.save` wrote."""
    try:
        import torch
    except ImportError:
        raise CaffeLabError(
            "Reading this format needs PyTorch. Install it, or save the model where it is installed, with "
            'safetensors.torch.save_file(model.state_dict(), "model.safetensors").'
        ) from None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "data.pkl" not in members or "constants.pkl" in members:
                raise CaffeLabError(
                    f"The archive is not from torch.save; it may be from TorchScript or torch.export. {_SAVE_ADVICE}"
                )
            with archive.open(members["data.pkl"]) as stream:
                if (protocol := stream.read(2)[1]) > 3:
                    raise CaffeLabError(
                        f"The checkpoint uses pickle protocol {protocol}, which PyTorch does not read safely. "
                        "Save it without pickle_protocol=."
                    )
            names = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(content))
            base_types = _find_base_types(archive.read(members["data.pkl"]), torch.Tensor) if names else {}
        placeholders = [(_create_placeholder(name, base_types.get(name.rpartition(".")[2])), name) for name in names]
        with torch.serialization.safe_globals(placeholders):
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except CaffeLabError:
        raise
    except pickle.UnpicklingError as error:
        reason = re.search(r"GLOBAL \S+|Can only .*|Trying to .*|Unsupported .*", str(error))
        raise CaffeLabError(
            "The checkpoint holds an object that PyTorch does not read safely "
            f"({reason[0] if reason else error!s:.120}), and loading it could run its code. {_SAVE_ADVICE}"
        ) from None
    except Exception as error:  # The type depends on the location of the damage.
        raise CaffeLabError(f"The file is damaged, or is no checkpoint ({error!s:.100}). Save it again.") from None


def _create_placeholder(name: str, base_type: type | None) -> type:
    """PyTorch inserts items only into exact dictionaries and lists, so their subclasses become those."""
    if base_type is None:
        return type(name, (Placeholder,), {})
    if base_type in (OrderedDict, list):
        return type(name, (), {"__new__": lambda *arguments: base_type()})
    return base_type


def _find_base_types(pickled: bytes, tensor_type: type) -> dict[str, type]:
    """Map the name of each class that the pickle uses as a dictionary, list or tensor to that type, by a dry run."""
    base_types: dict[str, type] = {}

    class Recorder(Placeholder):
        def __init__(self, *arguments: Any) -> None:
            if type(self).__name__ == "_rebuild_from_type_v2":
                base_types[arguments[1].__name__] = tensor_type

        def __call__(self, *arguments: object) -> Self:
            return self

        def __setitem__(self, key: object, value: object) -> None:
            base_types[type(self).__name__] = OrderedDict

        def append(self, value: object) -> None:
            base_types[type(self).__name__] = list

    # The C implementation would allocate a memo table of any size that a damaged file requests.
    class DryRun(pickle._Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return type(name, (Recorder,), {})

        def persistent_load(self, identifier: object) -> None:
            return None

    DryRun(io.BytesIO(pickled), encoding="utf-8").load()
    return base_types
