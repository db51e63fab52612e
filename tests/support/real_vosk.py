"""The real Vosk, fed as an application feeds it.

It gets a process of its own, since its library can hang when it is loaded beside others.
"""

import json
import subprocess
import sys

import soundfile


def vosk_words(model, corpus):
    """For each utterance, its words with their times."""
    return json.loads(subprocess.check_output([sys.executable, "-P", __file__, model, corpus]))


def _heard(recognizer, samples):
    recognizer.SetWords(True)
    results = [
        recognizer.Result()
        for start in range(0, len(samples), 4000)
        if recognizer.AcceptWaveform(samples[start : start + 4000].tobytes())
    ]
    results.append(recognizer.FinalResult())
    return [word for text in results for word in json.loads(text).get("result", [])]


if __name__ == "__main__":
    from pathlib import Path

    import vosk

    from hubbub.formats.corpus import read_corpus

    vosk.SetLogLevel(-1)
    loaded, found = vosk.Model(sys.argv[1]), {}
    for utterance in read_corpus(Path(sys.argv[2])):
        audio, rate = soundfile.read(utterance.audio, dtype="int16")
        found[utterance.key] = _heard(vosk.KaldiRecognizer(loaded, rate), audio)
    print(json.dumps(found))
