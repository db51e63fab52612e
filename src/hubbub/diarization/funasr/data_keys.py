"""The keys for streams, batches and augmentation. The defaults are FunASR's."""

from typing import Any

from hubbub.diarization.funasr.ledger import Ledger
from hubbub.diarization.funasr.training_keys import listed
from hubbub.features.fbank import FRAMES_PER_SECOND

STREAMS = {"speech": "speech", "profile": "profile", "binary_labels": "labels"}

_BATCHES = {
    "unsorted": "chance",
    "sorted": "order",
    "length": "length",
    "numel": "values",
    "folded": "folds",
}
_AUDIO_KEYS = (
    "speech_volume_normalize", "rir_scp", "rir_apply_prob", "noise_scp", "noise_apply_prob",
    "noise_db_range",
)  # fmt: skip
_SIMULATED_FRAMES = 1600


def read_data(ledger: Ledger, stage: str, folders: bool) -> dict[str, list[str]]:
    """Returns, by key, the names of streams that are not SOND's."""
    strangers = {}
    for theirs, ours in (("train", "data.train"), ("valid", "data.dev")):
        key, shapes = f"{theirs}_data_path_and_name_and_type", f"{theirs}_shape_file"
        if names := _streams(ledger, key, ours, folders):
            strangers[key] = names
            ledger.ignore("its streams are another job's", key, shapes)
        elif folders:
            ledger.ignore("the folders that are named take its place", key, shapes)
        else:
            ledger.carry(shapes, f"{ours}.shapes", (), listed)
    _batches(ledger, stage, folders)
    _labels(ledger, folders)
    _audio(ledger, folders or ledger.values.get("data.train.sound", False))
    _spec_augment(ledger)
    _profiles(ledger)
    return strangers


def _streams(ledger: Ledger, key: str, ours: str, folders: bool) -> list[str]:
    entries = [
        e.split(",") if isinstance(e, str) else listed(e) for e in listed(ledger.get(key, []))
    ]
    if any(len(entry) != 3 for entry in entries):
        ledger.refuse(key, "each entry must be [path, name, type]")
        return []
    if (names := [str(name) for _, name, _ in entries]) and sorted(names) != sorted(STREAMS):
        return names
    if not folders:
        ledger.put(key, {})
        for path, name, kind in entries:
            if kind != "kaldi_ark" and (name, kind) != ("speech", "sound"):
                ledger.refuse(key, f"'{kind}' is not read: use kaldi_ark, or sound for the speech")
            sound = {f"{ours}.sound": kind == "sound"} if name == "speech" else {}
            ledger.put(key, {f"{ours}.{STREAMS[name]}": path} | sound)
    return []


def _batches(ledger: Ledger, stage: str, folders: bool) -> None:
    ledger.only("iterator_type", "sequence", "sequence", "chunk")
    kind = ledger.get("batch_type", "folded")
    if ledger.get("iterator_type") == "chunk":
        ledger.put("iterator_type", {"batching.by": "chance"})
        _chunks(ledger, folders)
        ledger.ignore("chunks are batched by batch_size", "batch_type", "batch_bins", "fold_length")
    else:
        ledger.choose("batch_type", "batching.by", "folded", _BATCHES)
        if kind in ("length", "numel"):
            ledger.carry("batch_bins", "batching.bins", 1_000_000)
            if stage == "joint":
                frames = _SIMULATED_FRAMES * (
                    1 if kind == "length" else ledger.values["features.bins"]
                )
                ledger.carry("batch_bins", "joint.batch_size", 1_000_000, lambda n: n // frames + 1)
            ledger.ignore(f"batch_type is {kind}", "batch_size")
        elif kind == "folded" and stage != "joint":
            ledger.carry("fold_length", "batching.folds", (), listed)
        ledger.ignore(f"batch_type is {kind}", "batch_bins", "fold_length")
        ledger.ignore("iterator_type is sequence", "chunk_length", "chunk_shift_ratio")
    if "batch_size" not in ledger.idle:
        ledger.carry("batch_size", f"{stage}.batch_size", 20)
    ledger.ignore(
        "batches are shuffled, and the order within one is free", "sort_in_batch", "sort_batch"
    )
    ledger.ignore(
        "dev examples are batched as the others, and no score depends on its batch",
        "valid_batch_type", "valid_batch_size", "valid_batch_bins",
    )  # fmt: skip


def _chunks(ledger: Ledger, folders: bool) -> None:
    def lengths(value: Any) -> list[int]:
        """Such as 500, '300,500' or '300-500'."""
        parts = [part.split("-") for part in str(value).split(",")]
        return [n for part in parts for n in range(int(part[0]), int(part[-1]) + 1)[:100_000]]

    if not folders:
        ledger.carry("chunk_length", "batching.chunk_frames", 500, lengths)
        ledger.carry("chunk_shift_ratio", "batching.chunk_shift", 0.5)
        return
    unit = ledger.values.get("features.sample_rate", FRAMES_PER_SECOND)
    ledger.carry("chunk_length", "data.chunk_seconds", 500, lambda value: int(value) / unit)
    seconds = ledger.values.get("data.chunk_seconds", 0)
    ledger.carry(
        "chunk_shift_ratio", "data.shift_seconds", 0.5, lambda ratio: float(ratio) * seconds
    )


def _labels(ledger: Ledger, folders: bool) -> None:
    if folders:
        ledger.ignore(
            "labels are made from the references", "label_aggregator", "label_aggregator_conf"
        )
        return
    kinds = {None: "none", "label_aggregator": "majority", "label_aggregator_max_pool": "max"}
    ledger.choose("label_aggregator", "data.labels.pooling", None, kinds)
    if ledger.get("label_aggregator") == "label_aggregator":
        ledger.carry("label_aggregator_conf.hop_length", "data.labels.shift", 128)
        ledger.carry("label_aggregator_conf.win_length", "data.labels.window", 512)
        ledger.carry("label_aggregator_conf.center", "data.labels.centred", True)
    elif ledger.get("label_aggregator"):
        for ours in ("shift", "window"):
            ledger.carry("label_aggregator_conf.hop_length", f"data.labels.{ours}", 8)
    else:
        ledger.ignore("label_aggregator is null", "label_aggregator_conf")


def _audio(ledger: Ledger, waveforms: bool) -> None:
    def decibels(value: Any) -> list[float]:
        bounds = [float(part) for part in str(value).split("_")]
        if len(bounds) > 2 or max(bounds) > 200:  # YAML reads an unquoted 13_15 as 1315
            raise ValueError
        return [bounds[0], bounds[-1]]

    off = {"room_chance": 0, "noise_chance": 0, "gain_decibels": (0, 0)}
    ledger.values |= {f"acoustics.{name}": value for name, value in off.items()}
    if not waveforms:
        for key in ("rir_scp", "noise_scp"):
            ledger.only(key, None, why="streams of features have no waveform to add it to")
        ledger.ignore("the streams hold features, not waveforms", "use_preprocessor", *_AUDIO_KEYS)
    elif ledger.only("use_preprocessor", True, True, False) and not ledger.get(
        "use_preprocessor", True
    ):
        ledger.ignore("use_preprocessor is false", *_AUDIO_KEYS)
    else:
        ledger.carry("speech_volume_normalize", "features.peak", 0)
        for theirs, ours in (("rir", "room"), ("noise", "noise")):
            ledger.carry(f"{theirs}_scp", f"acoustics.{ours}s", "")
            if ledger.get(f"{theirs}_scp"):
                ledger.carry(f"{theirs}_apply_prob", f"acoustics.{ours}_chance", 1.0)
        if ledger.get("noise_scp"):
            ledger.carry("noise_db_range", "acoustics.noise_decibels", "13_15", decibels)
        ledger.ignore("no files are listed for it", *_AUDIO_KEYS)


def _spec_augment(ledger: Ledger) -> None:
    def widths(value: Any) -> list[float]:
        return value if isinstance(value, list) else [0, value]

    if not (ledger.only("specaug", None, None, "specaug") and ledger.get("specaug")):
        ledger.ignore("specaug is null", "specaug_conf")
        return
    by_share = ledger.get("specaug_conf.time_mask_width_ratio_range") is not None
    time_widths = f"time_mask_width_{'ratio_' * by_share}range"
    parts: dict[str, list[tuple[str, str, Any]]] = {
        "time_warp": [("time_warp_window", "warp", 5)],
        "freq_mask": [
            ("num_freq_mask", "frequency_masks", 2),
            ("freq_mask_width_range", "frequency_widths", 20),
        ],
        "time_mask": [("num_time_mask", "time_masks", 2), (time_widths, "time_widths", None)],
    }
    for part, keys in parts.items():
        switch = f"specaug_conf.apply_{part}"
        if ledger.only(switch, True, True, False) and ledger.get(switch, True):
            for key, ours, default in keys:
                convert = widths if ours.endswith("widths") else int
                ledger.carry(f"specaug_conf.{key}", f"spec_augment.{ours}", default, convert)
        ledger.ignore(f"apply_{part} is false", *(f"specaug_conf.{key}" for key, *_ in keys))
    ledger.only(
        f"specaug_conf.time_mask_width_{'ratio_' * (not by_share)}range",
        None,
        why="the other range is given",
    )
    ledger.ignore("frames are interpolated linearly", "specaug_conf.time_warp_mode")


def _profiles(ledger: Ledger) -> None:
    ledger.carry("model_conf.onfly_shuffle_speaker", "profiles.shuffle", True)
    chances = {"disturb": 0.4, "split": 0.05, "merge": 0.2}
    ledger.values |= {f"profiles.{kind}": 0 for kind in chances}
    if not (ledger.only("profileaug", None, None, "profileaug") and ledger.get("profileaug")):
        ledger.ignore("profileaug is null", "profileaug_conf")
        return
    ledger.carry("profileaug_conf.disturb_alpha", "profiles.strength", 0.2)
    for kind, default in chances.items():
        switch, key = f"profileaug_conf.apply_{kind}_aug", f"profileaug_conf.{kind}_aug_prob"
        if ledger.only(switch, True, True, False) and ledger.get(switch, True):
            ledger.carry(key, f"profiles.{kind}", default)
        ledger.ignore(f"apply_{kind}_aug is false", key)
