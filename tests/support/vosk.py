"""The real Vosk, fed as an application feeds it."""

import json

import soundfile
import vosk

from hubbub.formats.corpus import read_corpus


def vosk_words(model, corpus):
    """For each utterance, its words with their times."""
    vosk.SetLogLevel(-1)
    loaded, found = vosk.Model(str(model)), {}
    for utterance in read_corpus(corpus):
        samples, rate = soundfile.read(utterance.audio, dtype="int16")
        recognizer, results = vosk.KaldiRecognizer(loaded, rate), []
        recognizer.SetWords(True)
        for start in range(0, len(samples), 4000):
            if recognizer.AcceptWaveform(samples[start : start + 4000].tobytes()):
                results.append(recognizer.Result())
        results.append(recognizer.FinalResult())
        found[utterance.key] = [w for text in results for w in json.loads(text).get("result", [])]
    return found
