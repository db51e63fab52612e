"""A network as an nnet3 model, and the other files that Kaldi's and Vosk's folders share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.streaming import SILENCE_BONUS, STEADY_FRAMES
from hubbub.asr.models.tdnnf_layers import BYPASS, REACH, STEP, TdnnfLayers, blocks_of
from hubbub.asr.models.trained import Layers, NumpyNetwork
from hubbub.base.arrays import Array
from hubbub.features.transform import LEVEL_CHANGE, LEVEL_LAG, LONGEST_LULL
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.transitions import write_transition_model
from hubbub.hmm.phones import POSITIONS, PhoneSet

_BOUNDARIES = {"B": "begin", "E": "end", "I": "internal", "S": "singleton"}
_PRIOR_FRAMES = 1e6  # online CMVN uses only their mean
_FADING_FRAMES = 290  # half the weight after two seconds, as in Kaldi's online CMVN
_RESET = 1e5  # times a change in the level, which outweighs any count of frames


def layers_of(model: AcousticModel) -> Layers:
    assert isinstance(model.network, NumpyNetwork)
    return list(model.network.layers)


def symbols(names: list[str]) -> str:
    return "".join(f"{name} {number}\n" for number, name in enumerate(names))


def word_boundaries(phones: PhoneSet) -> str:
    kinds = ["nonword", *(_BOUNDARIES[POSITIONS[place]] for place in phones.position[2:])]
    return "".join(f"{phone} {kind}\n" for phone, kind in enumerate(kinds, 1))


def options(values: dict[str, object]) -> str:
    return "".join(f"--{name}={value}\n" for name, value in values.items())


def fbank_options(model: AcousticModel) -> str:
    rate, bins = model.front_end.sample_rate, model.transform.width
    usual = {"dither": 1, "allow-downsample": "true", "allow-upsample": "true"}
    return options({"sample-frequency": rate, "num-mel-bins": bins, **usual})


def cmvn_statistics(model: AcousticModel) -> bytes | None:
    if (mean := model.transform.global_mean) is None:
        return None
    statistics = np.array([[*mean, 1], [*np.square(mean) + 1, 0]], np.float64) * _PRIOR_FRAMES
    return bytes(Sink(False).reals(statistics).data)


def graph_with_penalty(decoder: Decoder) -> Fst:
    fst, penalty = decoder.graph.fst, np.float32(decoder.options.word_penalty)
    return replace(fst, cost=fst.cost + penalty * (fst.word != 0))


class _Nodes:
    """An nnet3 network in the making. Each method adds a component, and returns its name."""

    def __init__(self, inputs: int) -> None:
        self._lines, self._sink = [f"input-node name=input dim={inputs}"], Sink(True)

    def affine(self, name: str, source: str, weight: Array, bias: Array) -> str:
        with self._component(name, "FixedAffine", source) as sink:
            sink.put("<LinearParams>").reals(weight.astype(np.float32))
            sink.put("<BiasParams>").reals(bias.astype(np.float32))
        return name

    def rectified(self, name: str, source: str, weight: Array, bias: Array) -> str:
        source, nothing = self.affine(f"{name}.affine", source, weight, bias), np.zeros(0, "f4")
        with self._component(name, "RectifiedLinear", source) as sink:
            sink.put("<Dim>", len(bias), "<ValueAvg>").reals(nothing)
            sink.put("<DerivAvg>").reals(nothing).put("<Count>", 0.0)
        return name

    def normalised(self, name: str, source: str, weight: Array, bias: Array) -> str:
        source = self.affine(f"{name}.affine", source, weight, bias)
        with self._component(name, "Normalize", source) as sink:
            sink.put("<InputDim>", len(bias), "<TargetRms>", 1.0)
        return name

    def product(self, name: str, one: str, other: str, size: int) -> str:
        with self._component(name, "ElementwiseProduct", f"Append({one}, {other})") as sink:
            sink.put("<InputDim>", 2 * size, "<OutputDim>", size)
        return name

    def sum(self, name: str, one: str, other: str, size: int) -> str:
        with self._component(name, "NoOp", f"Sum({one}, {other})") as sink:
            sink.put("<Dim>", size, "<BackpropScale>", 1.0)
        return name

    def write(self, sink: Sink, output: str) -> None:
        lines = [*self._lines, f"output-node name=output input={output} objective=linear"]
        sink.put("<Nnet3>").raw("\n".join(["", *lines, "", ""]).encode())
        sink.put("<NumComponents>", len(lines) - 2).raw(bytes(self._sink.data)).put("</Nnet3>")

    @contextmanager
    def _component(self, name: str, kind: str, source: str) -> Iterator[Sink]:
        self._lines.append(f"component-node name={name} component={name} input={source}")
        yield self._sink.put("<ComponentName>", name, f"<{kind}Component>")
        self._sink.put(f"</{kind}Component>")


def nnet3_model(
    model: AcousticModel, frames_summed: int = 1, own_mean: bool = False, scale: float = 1.0
) -> bytes:
    """The transitions and the network, with the global transform, priors and ``scale`` folded in.

    With ``own_mean`` the network takes off any running mean too, and favours silence in a lull.
    """
    transform, network, layers = model.transform, model.network, layers_of(model)
    assert isinstance(network, NumpyNetwork)
    window = range(-REACH, STEP + REACH) if isinstance(network, TdnnfLayers) else range(1)
    shift, factor = (np.tile(each, len(window)) for each in (transform.shift, transform.scale))
    weight, bias = (array.astype(np.float64) for array in layers[0])
    first, (weight, bias) = (weight * factor, bias + weight @ (shift * factor)), layers[-1]

    nodes, source, steady = _Nodes(transform.width), "input", None
    if own_mean and transform.global_mean is not None:
        steady, still = _lulls(nodes, transform.width)
        source = _without_running_mean(nodes, transform.global_mean, still)
    spliced = _joined("Append", source, np.add.outer(window, transform.offsets).ravel().tolist())
    source = nodes.rectified("layer1", spliced, *first)
    if isinstance(network, TdnnfLayers):
        source = _factored(nodes, source, layers)
    else:
        for number, layer in enumerate(layers[1:-1], 2):
            source = nodes.rectified(f"layer{number}", source, *layer)
    # A sum of scores is the score of a sum, at less cost.
    source, bias = _joined("Sum", source, [*range(frames_summed)]), bias - model.log_priors
    if steady:
        bonus = np.zeros((len(bias), 1))
        bonus[model.system.silence_pdfs] = frames_summed * SILENCE_BONUS
        steady = _joined("Append", steady, [network.context[1] + int(transform.offsets[-1])])
        source, weight = f"Append({source}, {steady})", np.hstack([weight, bonus])
    source = nodes.affine("scores", source, scale * weight, scale * frames_summed * bias)

    write_transition_model(sink := Sink(True), model.system.transitions)
    nodes.write(sink, source)
    left = network.context[0] - int(transform.offsets[0])
    right = (
        network.context[1] + int(transform.offsets[-1]) + frames_summed + network.subsampling - 2
    )
    sink.put("<LeftContext>", max(left, 0), "<RightContext>", max(right, 0), "<Priors>")
    return bytes(sink.reals(np.zeros(0, np.float32)).data)


def _factored(nodes: _Nodes, source: str, layers: Layers) -> str:
    for number, (down, up, ahead) in enumerate(blocks_of(layers), 2):
        name, offsets = f"tdnnf{number}", [0, STEP] if ahead else [-STEP, 0]
        narrow = nodes.normalised(f"{name}.linear", _joined("Append", source, [-STEP, 0]), *down)
        new = nodes.rectified(f"{name}.relu", _joined("Append", narrow, offsets), *up)
        source = nodes.sum(name, f"Scale({BYPASS}, {source})", new, len(up[1]))
    return nodes.normalised("prefinal", source, *layers[-2])


def _lulls(nodes: _Nodes, size: int) -> tuple[str, str]:
    """Two nodes of 0 or 1: whether a lull is over ``STEADY_FRAMES``, and over ``LONGEST_LULL``."""
    level, one = np.full(size, 1 / size), np.ones(1)
    rise, lagged = np.append(-level, level), _joined("Append", "input", [-LEVEL_LAG, 0])
    change = nodes.rectified("change", lagged, np.stack([rise, -rise]), np.full(2, -LEVEL_CHANGE))
    earlier = f"Append({change}, IfDefined(Offset(lull, -1)), IfDefined(Offset(still, -1)))"
    lull = nodes.rectified("lull", earlier, np.array([[-_RESET, -_RESET, 1, -1]]), one)
    still = nodes.rectified("still", lull, one[None], -LONGEST_LULL * one)
    over = nodes.rectified("over", lull, np.ones((2, 1)), -STEADY_FRAMES - np.arange(2))
    return nodes.affine("steady", over, np.array([[1, -1]]), 0 * one), still


def _without_running_mean(nodes: _Nodes, mean: Array, still: str) -> str:
    """As a recurrence that fades. Like ``RunningMean``, it stands still in a long lull."""
    size, same = len(mean), np.eye(len(mean))
    rate = nodes.affine(
        "rate", still, -np.ones((size, 1)) / _FADING_FRAMES, np.ones(size) / _FADING_FRAMES
    )
    earlier, less = "IfDefined(Offset(drift, -1))", np.hstack([same, -same])
    gap = nodes.affine("gap", f"Append(input, {earlier})", less, -mean)
    nodes.sum("drift", nodes.product("step", gap, rate, size), earlier, size)
    return gap


def _joined(how: str, source: str, offsets: list[int]) -> str:
    parts = [f"Offset({source}, {offset})" if offset else source for offset in offsets]
    return f"{how}({', '.join(parts)})" if len(parts) > 1 else parts[0]
