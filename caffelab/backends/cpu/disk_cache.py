"""Numba's disk cache, changed so that a damaged or unwritable file only costs a compilation."""

import hashlib
import logging
import os
import pickle
from contextlib import suppress
from functools import cache
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.core.serialize import dumps


class _VerifiedCacheFile(IndexDataCacheFile):
    """Each entry has a checksum, since damaged machine code would crash the process or compute wrong values.

    It also has its key and version. Numba writes the index first, so after a failed write the index can name a data
    file that holds another entry.
    """

    def save(self, key: Any, data: Any) -> None:
        payload = dumps(((key, self._source_stamp, self._version), data))
        super().save(key, (hashlib.sha256(payload).digest(), payload))

    def load(self, key: Any) -> Any:
        with suppress(Exception):  # Unpickling damaged bytes can raise any type.
            checksum, payload = super().load(key) or (None, b"")
            if hashlib.sha256(payload).digest() == checksum:
                identity, data = pickle.loads(payload)
                return data if identity == (key, self._source_stamp, self._version) else None
        return None

    def _load_index(self) -> dict[Any, str]:
        """A damaged index counts as empty, so that `save` replaces it."""
        try:
            index = dict(super()._load_index())
        except Exception:
            return {}
        data_names = [self._data_name(number + 1) for number in range(len(index))]
        return {key: name for key, name in index.items() if name in data_names}


@cache
def _announce_compilation() -> None:
    logging.getLogger("caffelab").warning("caffelab is compiling kernels for this processor. Later runs reuse them.")


class FaultTolerantCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)

    def is_empty(self) -> bool:
        return not os.path.exists(self._cache_file._index_path)

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        """Unlike Numba's method, it imports none of the compiler's registries, which would take half a second."""
        rtsys.initialize(target_context)
        if (result := self._load_overload(signature, target_context)) is None:
            _announce_compilation()
        return result

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, result)
