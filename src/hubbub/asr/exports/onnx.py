"""The acoustic model as ONNX: from an utterance's filter banks to its log-likelihoods."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np

import hubbub
from hubbub.asr.exports.nnet3 import fbank_options, layers_of
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.tdnnf_layers import (
    BYPASS,
    EPSILON,
    REACH,
    STEP,
    WINDOW,
    TdnnfLayers,
    blocks_of,
)
from hubbub.base.files import write_bytes
from hubbub.features.transform import PRIOR_FRAMES, WINDOW_FRAMES

_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes on phones


class _Graph:
    def __init__(self, onnx: Any) -> None:
        self._onnx, self._names = onnx, map("v{}".format, itertools.count())
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, operation: str, *inputs: Any, name: str = "", **attributes: Any) -> str:
        """An input is a name, or else a constant."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = name or next(self._names)
        self.nodes.append(self._onnx.helper.make_node(operation, names, [name], **attributes))
        return name

    def _constant(self, value: Any) -> str:
        self.constants.append(
            self._onnx.numpy_helper.from_array(np.asarray(value), next(self._names))
        )
        return self.constants[-1].name


def write_onnx(model: AcousticModel, path: Path) -> None:
    import onnx

    op, transform, kinds = _Graph(onnx), model.transform, onnx.TensorProto
    count = op("Gather", op("Shape", "fbank"), 0)
    frames, values = op("Unsqueeze", op("Range", 0, count, 1), [1]), "fbank"
    if transform.global_mean is not None:
        exact = op("Cast", "fbank", to=kinds.DOUBLE)
        sums = op("CumSum", exact, 0)
        earlier = op("Pad", sums, [WINDOW_FRAMES, 0, 0, 0])
        sums = op("Sub", sums, op("Slice", earlier, [0], [-WINDOW_FRAMES], [0]))
        seen = op("Min", op("Add", frames, 1), WINDOW_FRAMES)
        borrowed = op("Min", op("Sub", WINDOW_FRAMES, seen), PRIOR_FRAMES)
        seen, borrowed = (op("Cast", each, to=kinds.DOUBLE) for each in (seen, borrowed))
        sums = op("Add", sums, op("Mul", borrowed, transform.global_mean.astype(np.float64)))
        mean = op("Div", sums, op("Add", seen, borrowed))
        values = op("Cast", op("Sub", exact, mean), to=kinds.FLOAT)
    places = op(
        "Clip", op("Add", frames, transform.offsets.astype(np.int64)), 0, op("Sub", count, 1)
    )
    values = op("Flatten", op("Gather", values, places))
    values = op("Mul", op("Add", values, transform.shift), transform.scale)
    *hidden, last = layers_of(model)
    if isinstance(model.network, TdnnfLayers):
        values = _factored(op, model.network, values, count)
    else:
        for weight, bias in hidden:
            values = op("Relu", op("Gemm", values, weight, bias, transB=1))
    weight, bias = last
    op(
        "Gemm",
        values,
        weight,
        (bias - model.log_priors).astype("f4"),
        transB=1,
        name="log_likelihoods",
    )

    frames = "frames" if model.network.subsampling == 1 else "outputs"
    ends = (
        [onnx.helper.make_tensor_value_info(name, kinds.FLOAT, [rows, width])]
        for name, rows, width in (
            ("fbank", "frames", transform.width),
            ("log_likelihoods", frames, len(bias)),
        )
    )
    made = onnx.helper.make_model(
        onnx.helper.make_graph(op.nodes, "hubbub", next(ends), next(ends), op.constants),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="hubbub",
        producer_version=hubbub.__version__,
    )
    onnx.helper.set_model_props(made, {"fbank.conf": fbank_options(model)})
    write_bytes(path, made.SerializeToString())


def _factored(op: _Graph, network: TdnnfLayers, inputs: str, count: str) -> str:
    def rows(values: str, first: int, dropped: int) -> str:
        return op("Slice", values, [first], [-dropped or np.iinfo(np.int64).max], [0])

    def paired(values: str) -> str:
        return op("Concat", rows(values, 0, 1), rows(values, 1, 0), axis=1)

    def normalised(values: str) -> str:
        squares = op("ReduceMean", op("Mul", values, values), axes=[1])
        return op("Div", values, op("Sqrt", op("Add", squares, np.float32(EPSILON))))

    (left, right), layers = network.context, network.layers
    starts = op("Unsqueeze", op("Range", -left, op("Add", count, right - 2 * REACH), STEP), [1])
    places = op("Clip", op("Add", starts, np.arange(WINDOW)), 0, op("Sub", count, 1))
    values = op("Flatten", op("Gather", inputs, places))
    values = op("Relu", op("Gemm", values, *layers[0], transB=1))
    for down, up, ahead in blocks_of(layers):
        narrow = normalised(op("Gemm", paired(values), *down, transB=1))
        kept = op("Mul", rows(values, 1, 1) if ahead else rows(values, 2, 0), np.float32(BYPASS))
        values = op("Add", op("Relu", op("Gemm", paired(narrow), *up, transB=1)), kept)
    return normalised(op("Gemm", values, *layers[-2], transB=1))
