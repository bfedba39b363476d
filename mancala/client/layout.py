"""Which arrays the client's two networks are made of, and their shapes."""

import re
from collections.abc import Iterator, Mapping

from mancala.engine.features import feature_count
from selfplay_common.arrays import Floats
from selfplay_common.errors import InputError

HEAD_WIDTH = 256
"""The client fixes the hidden width of both v2 heads."""

Arrays = Mapping[str, Floats]
Shapes = Iterator[tuple[str, tuple[int, ...]]]
"""The names and shapes of arrays. It is lazy, so an absurd count of layers fails early."""


def required(arrays: Arrays, name: str) -> Floats:
    if name not in arrays:
        raise InputError(f"the array {name!r} is missing")
    return arrays[name]


def whole_number(arrays: Arrays, name: str, least: int) -> int:
    """The scalar `name`, which the formats store as a float."""
    array = required(arrays, name)
    if array.size != 1:
        raise InputError(f"{name!r} has shape {array.shape}, expected a single number")
    number = array.item()
    if not number.is_integer() or number < least:
        raise InputError(f"{name!r} is {number:g}, expected a whole number of at least {least}")
    return int(number)


def network_version(arrays: Arrays) -> int:
    return 2 if "version" in arrays and whole_number(arrays, "version", 0) >= 2 else 1


def value_layers(arrays: Arrays) -> int:
    """Layers in a v1 network's own value body; 0 if the value shares the policy's."""
    return whole_number(arrays, "vf_n_layers", 0) if "vf_n_layers" in arrays else 0


def shapes(arrays: Arrays, pits: int) -> Shapes:
    """Each array that the network needs, scalars as (). `arrays` may be flat: only sizes count."""
    if "version" in arrays:
        yield "version", ()
    if network_version(arrays) == 1:
        yield from _v1_shapes(arrays, pits)
        return
    width = whole_number(arrays, "hidden_dim", 1)
    blocks = _layer_count(arrays, "num_blocks", 0, r"res(\d{1,9})_w1")
    yield from (("hidden_dim", ()), ("num_blocks", ()))
    yield from v2_shapes(pits, width, blocks)


def v2_shapes(pits: int, width: int, blocks: int) -> Shapes:
    """The v2 network's arrays without its scalars, in the order of the computation."""
    yield from _normed("proj", "", "", feature_count(pits), width)
    for block in range(blocks):
        yield from _normed(f"res{block}", "1", "1", width, width)
        yield from _normed(f"res{block}", "2", "2", width, width)
    for head, outputs in (("policy", pits), ("value", 1)):
        yield from _normed(head, "1", "", width, HEAD_WIDTH)
        yield from _linear(head, "2", HEAD_WIDTH, outputs)


def _v1_shapes(arrays: Arrays, pits: int) -> Shapes:
    if "n_layers" not in arrays and "proj_w" in arrays:
        raise InputError("these are a v2 network's arrays, but 'version' is missing or below 2")
    layers = _layer_count(arrays, "n_layers", 1, r"fe_w(\d{1,9})")
    yield "n_layers", ()
    first = required(arrays, "fe_w0")
    inputs = first.size // _width(arrays, "fe_b0")
    choices = (2 * pits + 2, 5 * pits + 2, feature_count(pits))
    if inputs not in choices:
        raise InputError(f"'fe_w0' has shape {first.shape}: its rows must be one of {choices}")
    yield from _body(arrays, "fe", layers, inputs)
    last = _width(arrays, f"fe_b{layers - 1}")
    yield from _linear("action", "", last, pits)
    if "vf_n_layers" in arrays:
        yield "vf_n_layers", ()
    if value_layers(arrays):
        layers = _layer_count(arrays, "vf_n_layers", 1, r"vf_w(\d{1,9})")
        yield from _body(arrays, "vf", layers, inputs)
        last = _width(arrays, f"vf_b{layers - 1}")
    if "value_w" in arrays or "value_b" in arrays:
        yield from _linear("value", "", last, 1)


def _layer_count(arrays: Arrays, name: str, least: int, pattern: str) -> int:
    """Read the layer count `name`, refusing any layer beyond it, which the client would ignore."""
    count = whole_number(arrays, name, least)
    for other in arrays:
        if (match := re.fullmatch(pattern, other)) and int(match[1]) >= count:
            raise InputError(f"{name!r} is {count}, too small for the array {other!r}")
    return count


def _width(arrays: Arrays, bias: str) -> int:
    width = required(arrays, bias).size
    if width == 0:
        raise InputError(f"the array {bias!r} is empty")
    return width


def _body(arrays: Arrays, prefix: str, layers: int, inputs: int) -> Shapes:
    for layer in range(layers):
        outputs = _width(arrays, f"{prefix}_b{layer}")
        yield from _linear(prefix, str(layer), inputs, outputs)
        inputs = outputs


def _linear(prefix: str, number: str, inputs: int, outputs: int) -> Shapes:
    yield f"{prefix}_w{number}", (inputs, outputs)
    yield f"{prefix}_b{number}", (outputs,)


def _normed(prefix: str, number: str, norm_number: str, inputs: int, outputs: int) -> Shapes:
    yield from _linear(prefix, number, inputs, outputs)
    yield f"{prefix}_ln{norm_number}_scale", (outputs,)
    yield f"{prefix}_ln{norm_number}_bias", (outputs,)
