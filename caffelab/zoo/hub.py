"""Files from Hugging Face, through its own cache."""

import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import CaffeLabError
from ..formats.preprocessing import Preprocessing
from ..net.net import Net
from .builder import HEAD, Tensors, require_counts
from .checkpoints import read_checkpoint
from .transfer import adapt_tensors

_IMAGENET_CLASSES = 1000
_GREY_IMAGENET = Preprocessing(mean=255 * 0.449, scale=1 / (255 * 0.226))  # the averages over red, green and blue


def get_cache_directory() -> Path:
    return Path(os.environ.get("CAFFELAB_HOME") or Path.home() / ".cache" / "caffelab")


def fetch_file(repository: str, filename: str) -> Path:
    """Return the copy under `get_cache_directory()`, or else the hub's cached file, or else download it."""
    import huggingface_hub as hub  # slow to import, and most nets never need it

    local_path = get_cache_directory() / repository / filename
    if local_path.is_file():
        return local_path
    if isinstance(cached := hub.try_to_load_from_cache(repository, filename), str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(repository, filename))
    except Exception as error:  # which types it raises depends on its version and its HTTP library
        raise CaffeLabError(
            f"Cannot download {filename} of {repository} ({type(error).__name__}). On a machine that is online, "
            f"get https://huggingface.co/{repository}/resolve/main/{filename} and save it as {local_path}."
        ) from error


def fetch_tensors(repository: str) -> Tensors:
    return read_checkpoint(fetch_file(repository, "model.safetensors")).state_dicts[""]


def load_imagenet_model(
    repository: str,
    stem: str,
    convert: Callable[..., Net],
    initialize: Callable[[int, int], Tensors],
    classes: int = _IMAGENET_CLASSES,
    channels: int = 3,
    trained: bool = True,
    needs_labels: bool = True,
    **options: Any,
) -> Net:
    """Load the repository's model, adapted to `classes` and `channels`.

    With `weights` or `trained=False`, the repository is not used: `initialize` gives the parameters their shapes.
    """
    require_counts(classes=classes, channels=channels)
    needs_labels = needs_labels and classes == _IMAGENET_CLASSES
    if options.get("weights") or not trained:
        net = convert(initialize(classes, channels), is_random=True, **options)
        if needs_labels and options.get("weights"):
            with suppress(CaffeLabError):  # The user's weights must load offline.
                net.labels = fetch_imagenet_labels()
        return net
    try:
        state = fetch_tensors(repository)
    except CaffeLabError as error:
        try:  # Report both missing files at once.
            if needs_labels:
                fetch_imagenet_labels()
        except CaffeLabError as labels_error:
            raise CaffeLabError(f"{error}\n{labels_error}") from error
        raise
    state = {re.sub(r"^(fc|head)\.", f"{HEAD}.", key): tensor for key, tensor in state.items()}
    state, notes = adapt_tensors(state, stem, classes, channels)
    net = convert(state, **options)
    net.load_note = "\n".join(notes)
    net.preprocessing = {1: _GREY_IMAGENET, 3: Preprocessing.preset("pytorch-imagenet")}.get(channels)
    net.labels = fetch_imagenet_labels() if needs_labels else None
    return net


def fetch_imagenet_labels() -> list[str]:
    path = fetch_file("microsoft/resnet-50", "config.json")
    try:
        labels = json.loads(path.read_bytes())["id2label"]
        return [labels[str(index)] for index in range(_IMAGENET_CLASSES)]
    except (ValueError, KeyError, TypeError):
        raise CaffeLabError(f"{path} does not hold ImageNet's labels. Delete it and load the net again.") from None
