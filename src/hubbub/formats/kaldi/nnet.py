"""Kaldi's nnet1 networks and feature transforms, of feed-forward components."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.files import StrPath
from hubbub.formats.kaldi.places import open_object
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.stream import Stream
from hubbub.formats.kaldi.transitions import refuse_newer_setups, transition_model_from
from hubbub.formats.kaldi.values import read_matrix

_RATE = ("<LearnRateCoef>",)
_LAYOUTS: dict[str, tuple[tuple[str, ...], str]] = {
    # The numbers that may be named, and then the arrays: Matrices, Vectors and Integers.
    "AffineTransform": ((*_RATE, "<BiasLearnRateCoef>", "<MaxNorm>"), "MV"),
    "LinearTransform": (_RATE, "M"),
    "ParametricRelu": (("<AlphaLearnRateCoef>", "<BetaLearnRateCoef>"), "VV"),
    "AddShift": (_RATE, "V"),
    "Rescale": (_RATE, "V"),
    "Dropout": (("<DropoutRate>", "<DropoutRetention>"), ""),
    "Sigmoid": ((), ""),
    "Tanh": ((), ""),
    "Softmax": ((), ""),
    "Splice": ((), "I"),
    "Copy": ((), "I"),
}
_WIDEST = 1 << 20


@dataclass(frozen=True)
class Component:
    kind: str
    inputs: int
    outputs: int
    arrays: tuple[Array, ...] = ()
    numbers: dict[str, float] = field(default_factory=dict)
    """Scalar options by token, such as ``<LearnRateCoef>``."""


def read_nnet(place: StrPath) -> list[Component]:
    with open_object(place) as stream:
        return nnet_from(stream)


def nnet_from(stream: Stream) -> list[Component]:
    if stream.next_token() == "<TransitionModel>":
        refuse_newer_setups(stream, transition_model_from(stream))
        raise stream.error("this is a .mdl file, and not an nnet1 network", "name a final.nnet")
    refuse_newer_setups(stream)
    if stream.next_token() == "<Nnet>":
        stream.token()
    components: list[Component] = []
    while (token := stream.token()) != "</Nnet>":
        if not token:
            raise stream.truncated()
        components.append(_component(stream, token))
        if len(components) > 1 and components[-2].outputs != components[-1].inputs:
            raise stream.error(f"{token} does not take as many values as it is given")
    if not components:
        raise stream.error("the network is empty")
    return components


def _component(stream: Stream, token: str) -> Component:
    kinds = {f"<{kind.lower()}>": kind for kind in _LAYOUTS}
    if token == "<NumComponents>":
        raise stream.error("this is an nnet2 network", "name an nnet1 final.nnet")
    if not (kind := kinds.get(token.lower())):
        cure = f"name an nnet1 network of {', '.join(_LAYOUTS)}"
        raise stream.error(f"{token[:40]!r} is no component that is read here", cure)
    (names, layout), outputs, inputs = _LAYOUTS[kind], stream.integer(), stream.integer()
    numbers = {}
    while (name := stream.next_token()) in names:
        stream.token()
        numbers[name] = stream.real()
    readers: dict[str, Callable[[Stream], Array]]
    readers = {"M": read_matrix, "V": Stream.reals, "I": Stream.integers}
    with np.errstate(over="ignore"):
        arrays = tuple(readers[a](stream).astype("i4" if a == "I" else "f4") for a in layout)
    if stream.next_token() == "<!EndOfComponent>":
        stream.token()
    component = Component(kind, inputs, outputs, arrays, numbers)
    if not (0 < inputs <= _WIDEST and 0 < outputs <= _WIDEST and _fits(component)):
        raise stream.error(f"the sizes of {token} do not agree")
    if not all(np.isfinite(values).all() for values in (*arrays, np.array([*numbers.values()]))):
        raise stream.error(f"{token} holds NaN or infinity", "name an earlier network")
    return component


def _fits(component: Component) -> bool:
    inputs, outputs, arrays = component.inputs, component.outputs, component.arrays
    if component.kind == "Splice":
        return len(arrays[0]) * inputs == outputs
    if component.kind == "Copy":  # counted from 1
        return len(arrays[0]) == outputs and 1 <= arrays[0].min() <= arrays[0].max() <= inputs
    shapes = (array.shape == (outputs, inputs)[: array.ndim] for array in arrays)
    return all(shapes) and (inputs == outputs or component.kind.endswith("Transform"))


def nnet_bytes(components: Sequence[Component], binary: bool = True) -> bytes:
    sink = Sink(binary).header().put("<Nnet>").line()
    for component in components:
        sink.put(f"<{component.kind}>", component.outputs, component.inputs).line()
        for name, number in component.numbers.items():
            sink.put(name, float(number))
        for array in component.arrays:
            if array.dtype.kind == "i":
                sink.integers(array)
            else:
                sink.reals(array.astype(np.float32))
        sink.put("<!EndOfComponent>").line()
    return bytes(sink.put("</Nnet>").line().data)


def input_components(offsets: Array, shift: Array, scale: Array) -> list[Component]:
    """A feature transform that splices, unless the offset is only 0, and then standardises."""
    width, fixed = len(shift), {"<LearnRateCoef>": 0.0}
    splice = Component("Splice", width // len(offsets), width, (offsets,))
    return [splice] * (offsets.tolist() != [0]) + [
        Component("AddShift", width, width, (shift,), fixed),
        Component("Rescale", width, width, (scale,), fixed),
    ]
