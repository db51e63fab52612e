"""A tiny SOND, and synthetic speakers for it to learn."""

import numpy as np
import soundfile

from hubbub.base.config import load_settings
from hubbub.diarization.settings import TrainSettings

RATE = 8000
TINY = {
    "workers": 1,
    "precision": "float32",
    "features": {"sample_rate": RATE, "bins": 24},
    "network": {
        "slots": 4,
        "at_once": 2,
        "encoder": {"channels": [4, 16, 16, 16], "pooled": 24, "embedding": 12, "momentum": 0.3},
        "scorer": {"heads": 2, "inner": 16},
        "post_net": {"layers": 2, "taps": 5, "width": 24, "inner": 24},
    },
    "data": {"chunk_seconds": 3, "shift_seconds": 1.5},
    "simulation": {"speeds": [1.0], "speakers": [1, 3]},
    "acoustics": {"room_chance": 0.1},
    "speakers": {"epochs": 1, "batches": 3, "batch_size": 12, "seconds": 0.64, "warmup": 1},
    "frozen": {"epochs": 1, "batches": 2, "batch_size": 4, "warmup": 1},
    "joint": {"epochs": 1, "batches": 2, "batch_size": 4, "warmup": 1},
    "refining": {"epochs": 0},
    "tuning": {"epochs": 2, "batch_size": 4, "warmup": 1},
}
REFINING = [
    f"refining.{change}"
    for change in (
        "epochs=1", "batches=3", "batch_size=4", "warmup=1", "conversations=0", "network.width=16",
        "network.layers=2",
    )
]  # fmt: skip


def tiny(*overrides):
    return load_settings(TrainSettings, TINY, overrides)


def pitch(speaker):
    return 200 * 1.22**speaker


def hum(speaker, seconds, rng):
    """Each speaker has a pitch, which wavers."""
    time = np.arange(int(seconds * RATE)) / RATE
    phase = 2 * np.pi * pitch(speaker) * time + 2 * np.sin(2 * np.pi * rng.uniform(2, 5) * time)
    return 0.1 * np.sin(phase) + 0.03 * np.sin(2 * phase)


def write_speakers(folder, count=8, utterances=3):
    """A subfolder for each. Utterances have silence around them."""
    rng, silence = np.random.default_rng(0), np.zeros(RATE // 2)
    for speaker in range(count):
        (folder / f"s{speaker}").mkdir(parents=True)
        for number in range(utterances):
            samples = np.concatenate([silence, hum(speaker, 2, rng), silence])
            soundfile.write(folder / f"s{speaker}" / f"s{speaker}-{number}.wav", samples, RATE)
    return folder


def write_recording(folder, key, turns, seconds):
    """Audio and RTTM side by side. ``turns`` are (start, end, speaker's number)."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, samples = np.random.default_rng(0), np.zeros(int(seconds * RATE))
    for start, end, speaker in turns:
        voice = hum(speaker, min(end, seconds) - start, rng) if start < seconds else []
        samples[int(start * RATE) :][: len(voice)] += voice
    soundfile.write(folder / f"{key}.wav", samples, RATE)
    lines = (f"SPEAKER {key} 1 {a} {b - a} <NA> <NA> s{n} <NA> <NA>\n" for a, b, n in turns)
    (folder / f"{key}.rttm").write_text("".join(lines))
    return folder


def write_table(scp, matrices):
    """A Kaldi archive of float matrices, its script file, and its shape file."""
    ark, lines = scp.with_suffix(".ark"), []
    with ark.open("wb") as file:
        for key, matrix in matrices.items():
            file.write(f"{key} ".encode())
            lines.append(f"{key} {ark}:{file.tell()}\n")
            sizes = b"".join(b"\4" + size.to_bytes(4, "little") for size in matrix.shape)
            file.write(b"\0BFM " + sizes + matrix.astype("<f4").tobytes())
    scp.write_text("".join(lines))
    shapes = (f"{key} {m.shape[0]},{m.shape[1]}\n" for key, m in matrices.items())
    scp.with_suffix(".shape").write_text("".join(shapes))
    return str(scp)


def write_streams(folder, lengths, bins, embedding, label_rows=1):
    """Random examples of two speakers, whose first feature counts the frames."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, tables = np.random.default_rng(0), {"speech": {}, "profile": {}, "labels": {}}
    for number, length in enumerate(lengths):
        speech = rng.normal(size=(length, bins))
        speech[:, 0] = np.arange(length) / 100
        labels = (rng.random((-(-length // 8), 2)) < 0.4).repeat(label_rows, 0)
        each = speech, rng.normal(size=(2, embedding)), labels
        for table, matrix in zip(tables.values(), each, strict=True):
            table[f"chunk{number}"] = matrix
    return {name: write_table(folder / f"{name}.scp", table) for name, table in tables.items()}
