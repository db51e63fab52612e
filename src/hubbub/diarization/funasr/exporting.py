"""A model as the checkpoint and the config that FunASR builds SOND from."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from hubbub.base.config import flatten
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, atomic_folder, check_unused
from hubbub.base.progress import log
from hubbub.diarization.funasr import network_keys as keys
from hubbub.diarization.model import Model
from hubbub.diarization.network.power_set import codes
from hubbub.diarization.network.shape import STRIDE, Shape
from hubbub.diarization.network.sond import Embedder, Sond

EMBEDDER = "embedder.pth"
_STATISTICS = "feats_stats.npz"


def export(model: StrPath, out: StrPath) -> None:
    """Write ``sond.pth`` and ``config.yaml`` in the new folder ``out``.

    ``embedder.pth`` is the encoder that makes the model's profiles, if it has one.
    """
    found, out = Model.load(Path(model)), Path(out)
    check_unused(out)
    encoder, bins = found.sond.shape.encoder, found.front_end.bins
    if encoder.rows == "kept" and bins % STRIDE:
        raise HubbubError(
            f"{model} keeps its {bins} mel rows, and FunASR needs a multiple of {STRIDE}"
        )
    norm = found.sond.shape.normalisation
    if (
        norm.over != "none"
        and norm.variances
        and (norm.variances == "root") != (norm.over == "chunk" and norm.means)
    ):
        raise HubbubError(
            f"FunASR cannot normalise as {model} does: it uses the deviation's root for a chunk "
            "whose mean is taken off, and only then: train with that normalisation.variances"
        )
    if encoder.edges == "mirror":
        log.warning("this model mirrors in pooling, as only FunASR from before May 2023 does")
    # FunASR insists on the layers that it does not use.
    whole = encoder.model_copy(update={"unused": encoder.unused or encoder.embedding})
    shape = found.sond.shape.model_copy(update={"encoder": whole})
    config = _config(found, shape)
    with atomic_folder(out) as folder:
        for name, kind, source in (
            ("sond.pth", Sond, found.sond),
            (EMBEDDER, Embedder, found.embedder),
        ):
            if source is not None:
                torch.save(kind(shape, bins).state_dict() | source.state_dict(), folder / name)
        if shape.normalisation.over == "corpus":
            mean, std = (
                t.double().numpy() for t in (found.sond.normalize.mean, found.sond.normalize.std)
            )
            np.savez(folder / _STATISTICS, count=1, sum=mean, sum_square=std**2 + mean**2)
            config["normalize_conf"]["stats_file"] = str(out.resolve() / _STATISTICS)
        (folder / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


def _config(model: Model, shape: Shape) -> dict[str, Any]:
    ours = dict(
        flatten(
            {"network": shape.model_dump(mode="json"), "features": model.front_end.model_dump()}
        )
    )
    tokens, embedding = codes(shape.slots, shape.at_once), shape.encoder.embedding
    values: dict[str, Any] = {
        "model": "sond",
        "input_size": None,
        "frontend": "wav_frontend",
        "specaug": None,
        "normalize": {ours: theirs for theirs, ours in keys.NORMALISERS.items()}[
            shape.normalisation.over
        ],
        "encoder": {ours: theirs for theirs, ours in keys.ENCODERS.items()}[shape.encoder.rows],
        "speaker_encoder": "conv" if shape.speaker_encoder.layers else None,
        "ci_scorer": shape.similarity,
        "cd_scorer": "san",
        "cd_scorer_conf.input_size": 2 * embedding,
        "cd_scorer_conf.output_size": 2 * embedding,
        "cd_scorer_conf.out_units": 1,
        "cd_scorer_conf.input_layer": "null",
        "decoder": "fsmn",
        "decoder_conf.in_units": 2 * shape.slots,
        "decoder_conf.out_units": len(tokens),
        "speech_volume_normalize": model.front_end.peak or None,
    }
    sizes = keys.SIZES | keys.FRONT_END
    if shape.speaker_encoder.layers:
        sizes |= keys.SPEAKER_ENCODER
        ends = {"input_units": embedding, "out_units": embedding, "kernel_size": 1}
        values |= {f"speaker_encoder_conf.{key}": value for key, value in ends.items()}
    if values["normalize"]:
        values["normalize_conf.norm_means"] = shape.normalisation.means
        values["normalize_conf.norm_vars"] = bool(shape.normalisation.variances)
    values |= {key: ours[name] for key, (name, _) in sizes.items()}
    config: dict[str, Any] = {"ci_scorer_conf": {}, "speaker_encoder_conf": {}, "init": None}
    for key, value in sorted(values.items()):
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = value
    return config | {"token_list": list(map(str, tokens))}
