"""Fine-tuning on an ImageDataset, and `train`, which also takes arrays."""

import copy
import os
import warnings
from collections.abc import Sequence
from numbers import Real
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from ..arrays import Array
from ..errors import CaffeLabError, CaffeLabWarning
from ..formats.files import FilePath
from ..formats.image_dataset import UNLABELED, DatasetSource, ImageDataset
from ..formats.schema import Message
from ..layer_types.base import require
from ..layer_types.randomness import get_generator
from ..net.net import Net
from .array_inputs import is_input_layer
from .array_solver import ArraySolver, Inputs
from .divergence import DivergenceError
from .fine_tuning import Freeze, replace_head, scale_learning_rates, select_frozen_layers
from .image_inputs import Augmentation, ImageArray
from .progress import ProgressBar
from .runners import Runner


class ImageSolver(ArraySolver):
    """A solver that fine-tunes `net` on the labeled images of `dataset`. Other keywords are `ArraySolver`'s.

    Unless `net.labels` are the dataset's classes, the net gets a new head for them, as an edit.

    Args:
        net: A Net with `preprocessing`, whose weights change as it learns.
        dataset: An ImageDataset, or its source.
        test: Held-out images, or the fraction of `dataset` to hold out. They become `test_set`.
        freeze: True for all layers but the head; a layer's or module's name for it and all before it; or a list of
            names for only those. Frozen layers keep their weights and their normalization statistics.
        backbone_rate: The learning rate of the layers before the head, as a fraction of `base_lr`.
        flip: Whether to mirror half of the training images.
        crop: Whether to train on random crops, of 70% to 100% of each side.
    """

    def __init__(
        self,
        net: Net,
        dataset: DatasetSource,
        *,
        test: DatasetSource | float | None = None,
        freeze: Freeze = None,
        backbone_rate: float = 0.1,
        flip: bool = False,
        crop: bool = False,
        batch_size: int = 16,
        **options: Any,
    ) -> None:
        require(
            isinstance(net, Net) and net.preprocessing,
            "Training on image files needs a Net with preprocessing. Open it with caffe.load_model, and set "
            'net.preprocessing, such as to "pytorch-imagenet".',
        )
        if not isinstance(backbone_rate, Real) or not 0 < backbone_rate < 1e30:
            raise CaffeLabError(
                f"backbone_rate must be a number above 0, got {backbone_rate!r}. For 0, use freeze=True."
            )
        dataset = ImageDataset(dataset)
        require(len(dataset.classes) > 1, f"{dataset!r} needs two classes or more, in subdirectories or a CSV file.")
        select_frozen_layers(net.graph, freeze)  # Check it before the images are read.
        self.train_set, self.test_set = (
            dataset.split(float(test))
            if isinstance(test, Real)
            else (dataset, None if test is None else ImageDataset(cast(DatasetSource, test)))
        )
        is_multi_label = dataset.is_multi_label
        keeps_head = _has_head_for(net, dataset)
        classes = list(map(str, net.labels or ())) if keeps_head else dataset.classes
        self.unreadable: dict[str, str] = {}  # the reason for each file that is skipped, by path
        x, y = self._read_samples(net, self.train_set, classes, is_multi_label)
        if self.test_set is not None:
            options["test"] = self._read_samples(net, self.test_set, classes, is_multi_label)
        self._freeze: Freeze = freeze
        self._backbone_rate: float = float(backbone_rate)
        self._augmentation: Augmentation = Augmentation(flip, crop)
        seed = options.get("random_seed", -1)
        generator = np.random.default_rng(seed) if isinstance(seed, int) and seed >= 0 else get_generator()
        if not keeps_head:
            # An invalid option must raise before the net changes. The copy shares its arrays with the net.
            replace_head(trial := copy.copy(net), len(classes), is_multi_label, copy.deepcopy(generator))
            super().__init__(trial, x, y, batch_size=batch_size, **options)
            replace_head(net, len(classes), is_multi_label, generator)
            net.labels = list(classes)
        super().__init__(net, x, y, batch_size=batch_size, **options)
        if self.unreadable:
            message = f"{len(self.unreadable):,} files are skipped, which solver.unreadable lists. The first: "
            warnings.warn(message + next(iter(self.unreadable.values())), CaffeLabWarning, stacklevel=3)

    def _create_runners(self, inputs: object) -> list[Runner]:
        assert self._source_net
        graph, dataset = self._source_net.graph, self._datasets[0]
        scale_learning_rates(self._definition, graph, select_frozen_layers(graph, self._freeze), self._backbone_rate)
        if self._augmentation.flip or self._augmentation.crop:
            dataset.transforms = {next(iter(dataset.arrays)): self._augmentation}
        return super()._create_runners(inputs)

    def _read_samples(
        self, net: Net, dataset: ImageDataset, classes: Sequence[str], is_multi_label: bool
    ) -> tuple[Any, Array]:
        """Return the labeled images that can be read, and their targets, in the order of `classes`."""
        require(
            is_multi_label or not dataset.is_multi_label,
            "The test set has multiple labels, but the training set has not.",
        )
        dataset = dataset if dataset.is_multi_label else dataset[dataset.labels != UNLABELED]
        require(len(dataset), "The training set and the test set each need labeled images.")
        indices = {name: index for index, name in enumerate(classes)}
        used = np.flatnonzero(dataset.labels.any(axis=0)) if dataset.is_multi_label else np.unique(dataset.labels)
        if unknown := [dataset.classes[index] for index in used if dataset.classes[index] not in indices]:
            raise CaffeLabError(f"The test set has classes that the training set lacks: {unknown!r:.200}. Rename them.")
        source = next((node.tops[0] for node in net.graph.nodes if is_input_layer(node.spec) and node.tops), None)
        shape = net.runtime.view.data[source].shape if source else ()
        require(len(shape) == 4, "Training on image files needs a net whose first input is N×C×H×W images.")
        assert source and net.preprocessing
        images = ImageArray(dataset.paths, net.preprocessing, shape[1:], source.dtype)
        self.unreadable |= images.unreadable
        if not len(images):
            raise CaffeLabError(
                f"None of the {len(dataset):,} files can be read. {images.unreadable[dataset.paths[0]]}"
            )
        labels, columns = dataset.labels[images.indices], np.array([indices.get(name, 0) for name in dataset.classes])
        if not is_multi_label:
            return images, columns[labels]
        targets = np.zeros((len(images), len(classes)), np.float32)
        targets[:, columns[used]] = labels[:, used] if dataset.is_multi_label else labels[:, None] == used
        return images, targets


def train(
    net: Net | FilePath | Message, x: Inputs | ImageDataset | FilePath, y: ArrayLike | None = None, **options: Any
) -> ArraySolver:
    """Train `net` with a progress bar, and return the solver.

    For arrays `x` and `y`, the arguments are `ArraySolver`'s. If `x` is an ImageDataset, or the path of its directory
    or CSV file, they are `ImageSolver`'s.
    """
    if isinstance(x, ImageDataset | str | os.PathLike):
        require(y is None, "An ImageDataset has its own labels, so leave y out. Held-out images go in test=.")
        solver: ArraySolver = ImageSolver(net, x, **options)  # type: ignore[arg-type]
    else:
        solver = ArraySolver(net, x, y, **options)
    with ProgressBar(solver):
        try:
            solver.solve()
        except DivergenceError as error:
            if solver.recovery.has_diverged:  # The caller gets no solver with which to repair the net.
                solver.roll_back()
                error.__notes__ = [f"The net has the weights of iteration {solver.iter:,} again. Pass a lower base_lr."]
            raise
    return solver


def _has_head_for(net: Net, dataset: ImageDataset) -> bool:
    """Return whether the net's labels are the dataset's classes in any order, with no softmax over multiple labels."""
    last_layers = [value.producer.layer for value in net.graph.outputs]
    is_exclusive = not any("sigmoid" in (layer.score_normalization, layer.loss_normalization) for layer in last_layers)
    has_classes = net.labels is not None and sorted(map(str, net.labels)) == sorted(dataset.classes)
    return has_classes and not (dataset.is_multi_label and is_exclusive)
