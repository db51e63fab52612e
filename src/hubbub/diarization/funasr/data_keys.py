"""The keys for streams, batches and augmentation. The defaults are FunASR's."""

from typing import Any

from hubbub.diarization.funasr.key_report import KeyReport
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


def read_data(report: KeyReport, stage: str, folders: bool) -> dict[str, list[str]]:
    """Translate the data keys. Returns, by key, the names of streams that are not SOND's."""
    foreign_streams = {}
    for theirs, ours in (("train", "data.train"), ("valid", "data.dev")):
        key, shapes = f"{theirs}_data_path_and_name_and_type", f"{theirs}_shape_file"
        if names := _streams(report, key, ours, folders):
            foreign_streams[key] = names
            report.ignore("its streams are another job's", key, shapes)
        elif folders:
            report.ignore("the folders that are named take its place", key, shapes)
        else:
            report.carry(shapes, f"{ours}.shapes", (), listed)
    _batches(report, stage, folders)
    _labels(report, folders)
    _audio(report, folders or report.values.get("data.train.sound", False))
    _spec_augment(report)
    _profiles(report)
    return foreign_streams


def _streams(report: KeyReport, key: str, ours: str, folders: bool) -> list[str]:
    entries = [
        e.split(",") if isinstance(e, str) else listed(e) for e in listed(report.get(key, []))
    ]
    if any(len(entry) != 3 for entry in entries):
        report.refuse(key, "each entry must be [path, name, type]")
        return []
    if (names := [str(name) for _, name, _ in entries]) and sorted(names) != sorted(STREAMS):
        return names
    if not folders:
        report.put(key, {})
        for path, name, kind in entries:
            if kind != "kaldi_ark" and (name, kind) != ("speech", "sound"):
                report.refuse(key, f"'{kind}' is not read: use kaldi_ark, or sound for the speech")
            sound = {f"{ours}.sound": kind == "sound"} if name == "speech" else {}
            report.put(key, {f"{ours}.{STREAMS[name]}": path} | sound)
    return []


def _batches(report: KeyReport, stage: str, folders: bool) -> None:
    report.only("iterator_type", "sequence", "sequence", "chunk")
    kind = report.get("batch_type", "folded")
    if report.get("iterator_type") == "chunk":
        report.put("iterator_type", {"batching.by": "chance"})
        _chunks(report, folders)
        report.ignore("chunks are batched by batch_size", "batch_type", "batch_bins", "fold_length")
    else:
        report.choose("batch_type", "batching.by", "folded", _BATCHES)
        if kind in ("length", "numel"):
            report.carry("batch_bins", "batching.bins", 1_000_000)
            if stage == "joint":
                frames = _SIMULATED_FRAMES * (
                    1 if kind == "length" else report.values["features.bins"]
                )
                report.carry("batch_bins", "joint.batch_size", 1_000_000, lambda n: n // frames + 1)
            report.ignore(f"batch_type is {kind}", "batch_size")
        elif kind == "folded" and stage != "joint":
            report.carry("fold_length", "batching.folds", (), listed)
        report.ignore(f"batch_type is {kind}", "batch_bins", "fold_length")
        report.ignore("iterator_type is sequence", "chunk_length", "chunk_shift_ratio")
    if "batch_size" not in report.idle:
        report.carry("batch_size", f"{stage}.batch_size", 20)
    report.ignore(
        "batches are shuffled, and the order within one is free", "sort_in_batch", "sort_batch"
    )
    report.ignore(
        "dev examples are batched as the others, and no score depends on its batch",
        "valid_batch_type", "valid_batch_size", "valid_batch_bins",
    )  # fmt: skip


def _chunks(report: KeyReport, folders: bool) -> None:
    def lengths(value: Any) -> list[int]:
        """The lengths that a value such as 500, '300,500' or '300-500' lists."""
        parts = [part.split("-") for part in str(value).split(",")]
        return [n for part in parts for n in range(int(part[0]), int(part[-1]) + 1)[:100_000]]

    if not folders:
        report.carry("chunk_length", "batching.chunk_frames", 500, lengths)
        report.carry("chunk_shift_ratio", "batching.chunk_shift", 0.5)
        return
    unit = report.values.get("features.sample_rate", FRAMES_PER_SECOND)
    report.carry("chunk_length", "data.chunk_seconds", 500, lambda value: int(value) / unit)
    seconds = report.values.get("data.chunk_seconds", 0)
    report.carry(
        "chunk_shift_ratio", "data.shift_seconds", 0.5, lambda ratio: float(ratio) * seconds
    )


def _labels(report: KeyReport, folders: bool) -> None:
    if folders:
        report.ignore(
            "labels are made from the references", "label_aggregator", "label_aggregator_conf"
        )
        return
    kinds = {None: "none", "label_aggregator": "majority", "label_aggregator_max_pool": "max"}
    report.choose("label_aggregator", "data.labels.pooling", None, kinds)
    if report.get("label_aggregator") == "label_aggregator":
        report.carry("label_aggregator_conf.hop_length", "data.labels.shift", 128)
        report.carry("label_aggregator_conf.win_length", "data.labels.window", 512)
        report.carry("label_aggregator_conf.center", "data.labels.centred", True)
    elif report.get("label_aggregator"):
        for ours in ("shift", "window"):
            report.carry("label_aggregator_conf.hop_length", f"data.labels.{ours}", 8)
    else:
        report.ignore("label_aggregator is null", "label_aggregator_conf")


def _audio(report: KeyReport, waveforms: bool) -> None:
    def decibels(value: Any) -> list[float]:
        bounds = [float(part) for part in str(value).split("_")]
        if len(bounds) > 2 or max(bounds) > 200:  # YAML reads an unquoted 13_15 as 1315
            raise ValueError
        return [bounds[0], bounds[-1]]

    off = {"room_chance": 0, "noise_chance": 0, "telephone_chance": 0, "gain_decibels": (0, 0)}
    report.values |= {f"acoustics.{name}": value for name, value in off.items()}
    if not waveforms:
        for key in ("rir_scp", "noise_scp"):
            report.only(key, None, why="streams of features have no waveform to add it to")
        report.ignore("the streams hold features, not waveforms", "use_preprocessor", *_AUDIO_KEYS)
    elif report.only("use_preprocessor", True, True, False) and not report.get(
        "use_preprocessor", True
    ):
        report.ignore("use_preprocessor is false", *_AUDIO_KEYS)
    else:
        report.carry("speech_volume_normalize", "features.peak", 0)
        for theirs, ours in (("rir", "room"), ("noise", "noise")):
            report.carry(f"{theirs}_scp", f"acoustics.{ours}s", "")
            if report.get(f"{theirs}_scp"):
                report.carry(f"{theirs}_apply_prob", f"acoustics.{ours}_chance", 1.0)
        if report.get("noise_scp"):
            report.carry("noise_db_range", "acoustics.noise_decibels", "13_15", decibels)
        report.ignore("no files are listed for it", *_AUDIO_KEYS)


def _spec_augment(report: KeyReport) -> None:
    def widths(value: Any) -> list[float]:
        return value if isinstance(value, list) else [0, value]

    if not (report.only("specaug", None, None, "specaug") and report.get("specaug")):
        report.ignore("specaug is null", "specaug_conf")
        return
    by_share = report.get("specaug_conf.time_mask_width_ratio_range") is not None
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
        if report.only(switch, True, True, False) and report.get(switch, True):
            for key, ours, default in keys:
                convert = widths if ours.endswith("widths") else int
                report.carry(f"specaug_conf.{key}", f"spec_augment.{ours}", default, convert)
        report.ignore(f"apply_{part} is false", *(f"specaug_conf.{key}" for key, *_ in keys))
    report.only(
        f"specaug_conf.time_mask_width_{'ratio_' * (not by_share)}range",
        None,
        why="the other range is given",
    )
    report.ignore("frames are interpolated linearly", "specaug_conf.time_warp_mode")


def _profiles(report: KeyReport) -> None:
    report.carry("model_conf.onfly_shuffle_speaker", "profiles.shuffle", True)
    probabilities = {"disturb": 0.4, "split": 0.05, "merge": 0.2}
    report.values |= {f"profiles.{kind}": 0 for kind in probabilities}
    if not (report.only("profileaug", None, None, "profileaug") and report.get("profileaug")):
        report.ignore("profileaug is null", "profileaug_conf")
        return
    report.carry("profileaug_conf.disturb_alpha", "profiles.strength", 0.2)
    for kind, default in probabilities.items():
        switch, key = f"profileaug_conf.apply_{kind}_aug", f"profileaug_conf.{kind}_aug_prob"
        if report.only(switch, True, True, False) and report.get(switch, True):
            report.carry(key, f"profiles.{kind}", default)
        report.ignore(f"apply_{kind}_aug is false", key)
