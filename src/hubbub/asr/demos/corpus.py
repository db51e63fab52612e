"""A synthetic corpus: orders to a warehouse, spoken by many voices in noisy rooms."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile

from hubbub.asr.lang.espeak import espeak
from hubbub.base.arrays import Array
from hubbub.base.files import write_text
from hubbub.formats.audio import resample
from hubbub.formats.lexicon import write_lexicon

_LANGUAGE = "en-US"
_DECIBELS = 4, 20  # of the speech over the noise
_WORDS = {
    "verb": "send move take bring pack stack load hold",
    "count": "two three four five six seven eight nine ten thirteen thirty fourteen forty fifteen "
    "fifty sixteen sixty",
    "colour": "red green grey blue black white brown pink",
    "thing": "boxes bags tags cans pans fans crates plates rails nails",
    "way": "to from near behind",
    "place": "gate bay dock shelf truck track",
    "letter": "b c d e f g k m n p s t v z",
}
_SENTENCES = (
    "verb count colour thing",
    "verb count thing way place letter",
    "verb colour thing way place letter count",
    "place letter letter count",
)


def write_pronunciations(path: Path) -> None:
    words = sorted(word for choices in _WORDS.values() for word in choices.split())
    write_lexicon(path, {word: {espeak().phones(word, _LANGUAGE): 1.0} for word in words})


def write_corpus(
    folder: Path, voices: Sequence[str], each: int, rng: np.random.Generator, rate: int = 16000
) -> None:
    """A Kaldi data directory with ``each`` utterances in each of eSpeak NG's voice variants."""
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    tables = {"wav.scp": "", "text": "", "utt2spk": ""}
    for voice, number in ((voice, number) for voice in voices for number in range(each)):
        key = f"{voice}-{number:02d}"
        words = [rng.choice(_WORDS[kind].split()) for kind in rng.choice(_SENTENCES).split()]
        speed, pitch, seed = rng.integers([140, 30, 0], [210, 70, 2**31]).tolist()
        speech = espeak().say(" ".join(words), f"{_LANGUAGE}+{voice}", speed, pitch, seed)
        samples = resample(speech.astype(np.float32), espeak().sample_rate, rate)
        soundfile.write(folder / "audio" / f"{key}.wav", _in_a_room(samples, rate, rng), rate)
        tables["wav.scp"] += f"{key} audio/{key}.wav\n"
        tables["text"] += f"{key} {' '.join(words)}\n"
        tables["utt2spk"] += f"{key} {voice}\n"
    for name, text in tables.items():
        write_text(folder / name, text)


def _in_a_room(speech: Array, rate: int, rng: np.random.Generator) -> Array:
    power = np.mean(np.square(speech))
    padded = np.pad(speech, rng.integers(rate // 10, rate // 3, 2))
    noise = scipy.signal.lfilter([1], [1, -rng.uniform(0, 0.95)], rng.standard_normal(len(padded)))
    noise *= np.sqrt(power / np.mean(np.square(noise))) * 10 ** (-rng.uniform(*_DECIBELS) / 20)
    mixed = padded + noise
    return mixed * rng.uniform(0.2, 0.9) / np.abs(mixed).max()
