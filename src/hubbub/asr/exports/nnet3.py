"""An MLP as an nnet3 model, and the other files that Kaldi's and Vosk's folders share."""

from dataclasses import replace

import numpy as np

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.trained import Layers, MlpLayers
from hubbub.base.arrays import Array
from hubbub.formats.automata import Fst
from hubbub.formats.kaldi.sink import Sink
from hubbub.formats.kaldi.transitions import write_transition_model
from hubbub.hmm.phones import POSITIONS, PhoneSet

_BOUNDARIES = {"B": "begin", "E": "end", "I": "internal", "S": "singleton"}
_PRIOR_FRAMES = 1e6  # online CMVN uses only their mean
_FADING_FRAMES = 290  # half the weight after two seconds, as in Kaldi's online CMVN


def layers_of(model: AcousticModel) -> Layers:
    assert isinstance(model.network, MlpLayers)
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


def nnet3_model(model: AcousticModel, frames_summed: int = 1, own_mean: bool = False) -> bytes:
    """The transitions and the network, with the global transform and the priors folded in.

    With ``own_mean`` the network takes off the running mean too, as a recurrence that fades.
    """
    transform, layers = model.transform, layers_of(model)
    weight, bias = (array.astype(np.float64) for array in layers[0])
    layers[0] = weight * transform.scale, bias + weight @ (transform.shift * transform.scale)
    layers[-1] = layers[-1][0], layers[-1][1] - model.log_priors
    components, nodes = Sink(True), [f"input-node name=input dim={model.transform.width}"]

    def begin(name: str, kind: str, source: str) -> Sink:
        nodes.append(f"component-node name={name} component={name} input={source}")
        return components.put("<ComponentName>", name, f"<{kind}>")

    def affine(name: str, source: str, weight: Array, bias: Array) -> None:
        begin(name, "FixedAffineComponent", source)
        components.put("<LinearParams>").reals(weight.astype(np.float32))
        components.put("<BiasParams>").reals(bias.astype(np.float32)).put("</FixedAffineComponent>")

    source = "input"
    if own_mean and (mean := transform.global_mean) is not None:
        same, new = np.eye(len(mean)), 1 / _FADING_FRAMES
        earlier = "Append(input, IfDefined(Offset(drift, -1)))"
        affine("drift", earlier, np.hstack([new * same, (1 - new) * same]), -new * mean)
        affine(source := "centred", "Append(input, drift)", np.hstack([same, -same]), -mean)
    source = _joined("Append", source, transform.offsets.tolist())
    for number, (weight, bias) in enumerate(layers, 1):
        if number == len(layers):  # a sum of scores is the score of a sum, at less cost
            source, bias = _joined("Sum", source, list(range(frames_summed))), frames_summed * bias
        affine(f"affine{number}", source, weight, bias)
        if number < len(layers):
            begin(source := f"relu{number}", "RectifiedLinearComponent", f"affine{number}")
            nothing = np.zeros(0, np.float32)
            components.put("<Dim>", len(bias), "<ValueAvg>").reals(nothing).put("<DerivAvg>")
            components.reals(nothing).put("<Count>", 0.0, "</RectifiedLinearComponent>")
    nodes.append(f"output-node name=output input=affine{len(layers)} objective=linear")

    write_transition_model(sink := Sink(True), model.system.transitions)
    sink.put("<Nnet3>").raw("\n".join(["", *nodes, "", ""]).encode())
    sink.put("<NumComponents>", len(nodes) - 2).raw(bytes(components.data)).put("</Nnet3>")
    left, right = -int(transform.offsets[0]), int(transform.offsets[-1]) + frames_summed - 1
    sink.put("<LeftContext>", max(left, 0), "<RightContext>", max(right, 0), "<Priors>")
    return bytes(sink.reals(np.zeros(0, np.float32)).data)


def _joined(how: str, source: str, offsets: list[int]) -> str:
    parts = [f"Offset({source}, {offset})" if offset else source for offset in offsets]
    return f"{how}({', '.join(parts)})" if len(parts) > 1 else parts[0]
