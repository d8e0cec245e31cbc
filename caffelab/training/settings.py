"""A solver's file: reading it, checking it, and finding the nets that it names."""

import os
from collections.abc import Iterator
from itertools import repeat
from math import isfinite
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.message import Message as AnyMessage

from ..errors import CaffeLabError, format_suggestion, prefix_errors
from ..formats.files import FilePath
from ..formats.legacy import upgrade_solver
from ..formats.prototxt import Definition, extract_definition, read_definition
from ..formats.scanner import ParsedText
from ..formats.schema import Message
from ..formats.text import parse_text, read_text
from ..layer_types.registry import load_plugins
from ..proto import caffe_pb2
from .policies import POLICIES
from .rules import RULES

_TRAIN_NET_FIELDS = ("net", "net_param", "train_net", "train_net_param")
_MINIMUM_VALUES = {"iter_size": 1, "average_loss": 1} | dict.fromkeys(
    ("max_iter", "display", "snapshot", "test_interval", "base_lr", "delta", "momentum"), 0
)


class NetConfig(NamedTuple):
    definition: Definition
    state: Message  # the NetState that selects its layers


def read_settings(source: FilePath | Message, fields: dict[str, Any]) -> ParsedText:
    """Parse a solver file or a SolverParameter, override it with `fields`, and upgrade it to the current format."""
    load_plugins()
    if isinstance(source, AnyMessage):
        text = parse_text(text_format.MessageToString(source), "SolverParameter", "the solver's settings")
        text.lines = {}
    else:
        text = read_text(source, "SolverParameter")
    if any(unknown.name in ("layer", "layers") for unknown in text.unknown_fields):
        raise CaffeLabError(f"{text.source} describes a net, not a solver. Name it in a solver's file, under `net`.")
    text.check_unknown_fields()
    param = text.message
    for name, value in fields.items():
        set_field(param, name, value)
        text.lines.pop(name, None)
    with prefix_errors(text.get_location("solver_type")):
        upgrade_solver(param)
    return text


def set_field(param: Message, name: str, value: Any) -> None:
    if name not in param.DESCRIPTOR.fields_by_name:
        raise CaffeLabError(
            f"A solver has no setting {name!r}.{format_suggestion(name, param.DESCRIPTOR.fields_by_name)}"
        )
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if hasattr(getattr(param, name), "extend") and isinstance(value, str | int):
        value = [value]
    try:
        update = type(param)(**{name: value})
    except (TypeError, ValueError) as error:
        raise CaffeLabError(f"A solver's `{name}` cannot be {value!r:.80}: {error}") from None
    param.ClearField(name)
    param.MergeFrom(update)


def check_settings(text: ParsedText) -> None:
    """Validate the fields that a step uses, which the user may change between steps."""
    for name, is_satisfied, requirement in _iterate_constraints(text.message):
        if not is_satisfied:
            value = getattr(text.message, name)
            actual = f"is {value:g}" if isinstance(value, int | float) else f"is {value!r}"
            actual = actual if text.message.HasField(name) else "is missing"
            raise CaffeLabError(f"{text.get_location(name)}: `{name}` {actual}, but {requirement}.")


def _iterate_constraints(param: Message) -> Iterator[tuple[str, bool, str]]:
    """Yield each constraint's field name, whether it is satisfied, and its description."""
    for name, choices in (("type", RULES), ("lr_policy", POLICIES), ("regularization_type", ("L1", "L2"))):
        yield name, getattr(param, name) in choices, f"it must be one of {', '.join(choices)}"
    for name in ("base_lr", "gamma", "power", "momentum", "weight_decay", "delta"):
        yield name, isfinite(getattr(param, name)), "it must be finite"
    for name, minimum in _MINIMUM_VALUES.items():
        yield name, getattr(param, name) >= minimum, f"it must be at least {minimum}"
    yield "larc_policy", param.larc_policy in ("scale", "clip"), "it must be scale or clip"
    policy = f"the policy {param.lr_policy} needs one"
    yield "stepsize", param.stepsize > 0 or param.lr_policy not in ("step", "sigmoid"), f"{policy} above 0"
    yield "max_iter", param.max_iter > 0 or param.lr_policy != "poly", f"{policy} above 0"
    yield "gamma", param.gamma >= 0 or param.lr_policy in ("fixed", "poly", "sigmoid"), f"{policy} of at least 0"
    yield (
        "momentum",
        not param.momentum or param.type not in ("AdaGrad", "RMSProp"),
        f"{param.type} has none. Remove it",
    )
    for name in {"RMSProp": ["rms_decay"], "AdaDelta": ["momentum"], "Adam": ["momentum", "momentum2"]}.get(
        param.type, []
    ):
        yield name, 0 <= getattr(param, name) < 1, f"{param.type} needs it to be at least 0 and below 1"


def list_net_configs(text: ParsedText) -> list[NetConfig]:
    """Return the training net, and then the test nets in Caffe's order."""
    param = text.message
    train_fields = list(filter(param.HasField, _TRAIN_NET_FIELDS))
    if len(train_fields) != 1:
        raise CaffeLabError(
            f"{text.source} gives {' and '.join(train_fields) or 'no net'}. Give one of {', '.join(_TRAIN_NET_FIELDS)}."
        )
    train = _load_definition(text, train_fields[0])
    tests = [
        _load_definition(text, name, index)
        for name in ("test_net_param", "test_net")
        for index in range(len(getattr(param, name)))
    ]
    if train_fields[0] in ("net", "net_param"):  # It is also the definition of the remaining test nets.
        tests += [train] * (len(param.test_iter) - len(tests))
    for name, may_be_omitted in (("test_iter", False), ("test_state", not param.test_state)):
        if not may_be_omitted and (count := len(getattr(param, name))) != len(tests):
            raise CaffeLabError(
                f"{text.get_location(name)}: {count} `{name}` for {len(tests)} test nets. Give one for each."
            )
    if tests and min(param.test_interval, *param.test_iter) < 1:
        raise CaffeLabError(
            f"{text.get_location('test_iter')}: a test needs a `test_iter` and a `test_interval` above 0."
        )
    states = param.test_state or [type(param.train_state)()] * len(tests)
    entries = [(train, caffe_pb2.TRAIN, param.train_state), *zip(tests, repeat(caffe_pb2.TEST), states)]
    return [NetConfig(definition, _merge_net_state(definition, phase, state)) for definition, phase, state in entries]


def resolve_path(text: ParsedText, path: str) -> str:
    """Resolve `path` against the working directory, as Caffe does, or else against the solver file's directory."""
    fallback = Path(text.source).parent / path
    return os.fspath(fallback) if not os.path.exists(path) and os.path.isfile(fallback) else path


def _load_definition(text: ParsedText, name: str, index: int = 0) -> Definition:
    if name.endswith("_param"):
        return extract_definition(text, name, index)
    path = resolve_path(text, text.message.test_net[index] if name == "test_net" else getattr(text.message, name))
    with prefix_errors(text.get_location(name)):
        return read_definition(path)


def _merge_net_state(definition: Definition, phase: int, solver_state: Message) -> Message:
    """`solver_state` overrides the net's own state, which overrides `phase`. `Net` adds the net's own stages."""
    state = caffe_pb2.NetState(phase=phase)  # type: ignore[arg-type]
    state.MergeFromString(definition.net.state.SerializeToString())
    state.ClearField("stage")
    state.MergeFromString(solver_state.SerializeToString())
    return state
