"""The real Vosk, fed as an application feeds it.

It gets a process of its own, since its library can hang when it is loaded beside others.
"""

import json
import subprocess
import sys
import time

import soundfile


def vosk_results(model, corpus, chunk=4000):
    """For each utterance, its final results, each with the seconds that had been fed."""
    return timed_vosk(model, corpus, chunk)[0]


def timed_vosk(model, corpus, chunk):
    """Those results, and the CPU seconds of making them with the model loaded."""
    command = [sys.executable, "-P", __file__, model, corpus, str(chunk)]
    return json.loads(subprocess.check_output(command))


def vosk_words(model, corpus):
    """For each utterance, its words with their times."""
    return {
        key: [word for _, result in results for word in result.get("result", [])]
        for key, results in vosk_results(model, corpus).items()
    }


def _heard(recognizer, samples, rate, chunk):
    recognizer.SetWords(True)
    results = [
        ((start + chunk) / rate, recognizer.Result())
        for start in range(0, len(samples), chunk)
        if recognizer.AcceptWaveform(samples[start : start + chunk].tobytes())
    ]
    results.append((len(samples) / rate, recognizer.FinalResult()))
    return [(seconds, json.loads(text)) for seconds, text in results]


if __name__ == "__main__":
    from pathlib import Path

    import vosk

    from hubbub.formats.corpus import read_corpus

    vosk.SetLogLevel(-1)
    loaded, found, seconds = vosk.Model(sys.argv[1]), {}, 0.0
    for utterance in read_corpus(Path(sys.argv[2]), transcribed=False):
        audio, rate = soundfile.read(utterance.audio, dtype="int16")
        recognizer, started = vosk.KaldiRecognizer(loaded, rate), time.process_time()
        found[utterance.key] = _heard(recognizer, audio, rate, int(sys.argv[3]))
        seconds += time.process_time() - started
    print(json.dumps([found, seconds]))
