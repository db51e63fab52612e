"""A model on a pretrained encoder as ONNX: from a piece of audio to its log-probabilities."""

import io
import json
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.encoder import Encoder
from hubbub.asr.models.encoder_head import EncoderHead
from hubbub.base.errors import HubbubError
from hubbub.base.files import write_bytes

_OPSET, _MOST_BYTES = 17, 2 * 10**9


class _Whole(nn.Module):
    def __init__(self, front_end: Encoder, network: EncoderHead) -> None:
        super().__init__()
        self.frozen, self.network, self._shift = front_end.module(), network, front_end.shift

    def forward(self, samples: Tensor) -> Tensor:
        values = self.frozen.stem(samples[None, : samples.shape[0] // self._shift * self._shift])
        lengths = torch.ones_like(values[..., 0], dtype=torch.int64).sum(1)
        hidden = self.network.hidden(self.frozen(values, lengths), lengths)
        return self.network.output(hidden[0]).log_softmax(1)


def write_encoder_onnx(decoder: Decoder, path: Path) -> None:
    import onnx

    model, front_end = decoder.model, decoder.model.front_end
    assert isinstance(front_end, Encoder) and isinstance(model.network, EncoderHead)
    whole = _Whole(front_end, model.network).eval()
    if 4 * sum(map(torch.numel, whole.parameters())) > _MOST_BYTES:
        raise HubbubError("the model is over the 2 GB of an ONNX file: train on a smaller encoder")
    with warnings.catch_warnings(action="ignore"):  # that tracing is old, and follows one branch
        torch.onnx.export(
            whole, (torch.rand(front_end.sample_rate),), traced := io.BytesIO(),  # type: ignore[arg-type]
            input_names=["samples"], output_names=["log_probs"], opset_version=_OPSET, dynamo=False,
            dynamic_axes={"samples": {0: "samples"}, "log_probs": {0: "frames"}},
        )  # fmt: skip
    made, written = onnx.load_from_string(traced.getvalue()), decoder.graph.letters
    labels = ["", " ", *(written.get(name, name) for name in model.system.phones.bases[1:])]
    facts = {"labels": labels, "sample_rate": front_end.sample_rate, "shift": front_end.shift}
    onnx.helper.set_model_props(made, {key: json.dumps(value) for key, value in facts.items()})
    write_bytes(path, made.SerializeToString())
