"""The geometry of a window that slides over a feature map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from ..arrays import Shape, format_shape
from ..errors import CaffeLabError

Sizes = int | Sequence[int]


@dataclass(frozen=True)
class Window:
    """Each field has one entry for each spatial axis."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape
    round_up: bool = False  # keep a last window that extends past the padding, as Caffe's pooling does
    extra_pad: Shape = ()  # `pad_end` minus `pad`; empty if the padding is symmetric

    @classmethod
    def from_sizes(cls, kernel: Sizes, stride: Sizes = 1, pad: Sizes = 0, dilation: Sizes = 1) -> "Window":
        """Return a window. An integer applies to every axis, and if all are integers, there are two axes."""
        arguments = (kernel, stride, pad, dilation)
        axis_count = next((len(sizes) for sizes in arguments if isinstance(sizes, Sequence)), 2)
        kernel, stride, pad, dilation = (
            tuple(sizes) if isinstance(sizes, Sequence) else (sizes,) * axis_count for sizes in arguments
        )
        return cls(kernel, stride, pad, dilation)

    def __post_init__(self) -> None:
        for name, minimum in (("kernel", 1), ("stride", 1), ("pad", 0), ("dilation", 1)):
            sizes = getattr(self, name)
            if len(sizes) != len(self.kernel):
                raise CaffeLabError(f"{name} has {len(sizes)} values for {len(self.kernel)} spatial axes.")
            if any(size < minimum for size in sizes):
                raise CaffeLabError(f"{name} is {format_shape(sizes)}, but must be at least {minimum}.")

    def replace_padding(self, pad: Shape, pad_end: Shape) -> "Window":
        """Return a copy with `pad` elements before each axis and `pad_end` after it."""
        extra_pad = tuple(end - begin for begin, end in zip(pad, pad_end))
        return replace(self, pad=pad, extra_pad=extra_pad if any(extra_pad) else ())

    def get_plane_window(self) -> "Window":
        """Return the window over the last two axes. A window over one axis gets a first axis of size 1."""
        if len(self.kernel) == 2:
            return self
        kernel, stride, dilation = ((1, *sizes)[-2:] for sizes in (self.kernel, self.stride, self.dilation))
        pad, pad_end = ((0, *sizes)[-2:] for sizes in (self.pad, self.pad_end))
        return Window(kernel, stride, pad, dilation, self.round_up).replace_padding(pad, pad_end)

    @property
    def pad_end(self) -> Shape:
        """The padding after each axis. It is negative if a deconvolution's output extends past its last window."""
        return tuple(map(sum, zip(self.pad, self.extra_pad))) if self.extra_pad else self.pad

    @property
    def is_symmetric(self) -> bool:
        return not self.extra_pad

    @property
    def has_padding(self) -> bool:
        return any(self.pad + self.extra_pad)

    @property
    def taps(self) -> int:
        """The number of elements that one window reads."""
        return prod(self.kernel)

    @property
    def max_overlap(self) -> int:
        """An upper bound on the number of windows that read one input element."""
        return prod(min(size, -(-span // stride)) for size, span, stride in zip(self.kernel, self.span, self.stride))

    @property
    def span(self) -> Shape:
        """The window's size on the input, with the gaps that dilation leaves."""
        return tuple(dilation * (kernel - 1) + 1 for kernel, dilation in zip(self.kernel, self.dilation))

    @property
    def is_pointwise(self) -> bool:
        """Whether the input already is its own column matrix."""
        return self.taps == prod(self.stride) == 1 and not self.has_padding

    def is_defined_by_start_padding(self, size: Shape) -> bool:
        """Whether the kernels, which are given `pad` and the output size but not `pad_end`, can apply it to `size`.

        With no `pad`, they take shortcuts for a 1×1 window and for one that covers the input.
        """
        if self.is_symmetric:
            return True
        has_shortcut = not any(self.pad) and (self.kernel == size or self.taps == prod(self.stride) == 1)
        return not has_shortcut and all(extra <= length for extra, length in zip(self.extra_pad, self.kernel))

    def get_output_size(self, size: Shape) -> Shape:
        """Return the window positions along each axis of an input of `size`. Raise CaffeLabError if there are none."""
        counts = []
        for length, span, stride, pad, pad_end in zip(size, self.span, self.stride, self.pad, self.pad_end):
            slack = length + pad + pad_end - span
            # Caffe divides towards zero, so a window that exceeds the input by less than a stride has one position.
            count = (-(-slack // stride) if self.round_up or slack < 0 else slack // stride) + 1
            if self.round_up and self.has_padding and (count - 1) * stride >= length + pad:
                count -= 1  # that window would start in the padding
            if count < 1 or length < 1:
                raise CaffeLabError(
                    f"its {format_shape(self.span)} window does not fit the {format_shape(size)} input with "
                    f"pad {format_shape(self.pad)}. Use a smaller kernel, more padding or a larger input."
                )
            counts.append(count)
        return tuple(counts)

    def get_input_size(self, output: Shape) -> Shape:
        """Return the smallest input size that gives `output`, which is a deconvolution's output size."""
        axes = zip(output, self.span, self.stride, self.pad, self.pad_end)
        return tuple((count - 1) * stride + span - pad - pad_end for count, span, stride, pad, pad_end in axes)

    def get_margins(self, size: Shape) -> list[tuple[int, int]]:
        """Return the padding before and after each axis of `size` with which every window is in bounds."""
        required_size = self.get_input_size(self.get_output_size(size))
        axes = zip(self.pad, self.pad_end, required_size, size)
        return [(pad, max(0, pad_end + max(0, required - length))) for pad, pad_end, required, length in axes]

    def __str__(self) -> str:
        text = format_shape(self.kernel)
        for name, default in (("stride", 1), ("pad", 0), ("dilation", 1)):
            sizes = getattr(self, name)
            if name == "pad" and self.extra_pad:
                pads = [f"{begin}{end:+}" for begin, end in zip(self.pad, self.pad_end)]
                text += f", pad {' × '.join(pads if len(set(pads)) > 1 else pads[:1])}"
            elif set(sizes) - {default}:
                text += f", {name} {format_shape(sizes if len(set(sizes)) > 1 else sizes[:1])}"
        return text


POINTWISE_WINDOW = Window.from_sizes(1)
