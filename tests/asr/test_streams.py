"""Streams, against whole files and against Vosk."""

import json
import subprocess
import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import soundfile
import soxr

from hubbub import HubbubError, asr
from hubbub.asr.decoding.confidence import calibrated, calibration_of
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.streaming import SILENCE_BONUS, ScoreStream
from hubbub.features.transform import InputTransform
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors
from hubbub.search.lattice import best_path
from hubbub.search.traceback import Traceback
from support.commands import COMMAND
from support.real_vosk import vosk_results
from support.room_tone import room_tone

RATE = 8000


@pytest.fixture(params=["trained", "tdnnf"])
def model(request, trained):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def clips(corpus):
    return [soundfile.read(u.audio, dtype="int16")[0] for u in read_corpus(corpus / "dev")]


def with_gaps(clips, seconds):
    """Each clip goes on with its own background. Also returns when each gap begins."""
    rng = np.random.default_rng(0)
    parts = [own for clip in clips for own in (clip, room_tone(clip, RATE, seconds, rng))]
    return np.concatenate(parts), np.cumsum([*map(len, parts)])[::2] / RATE


def streamed(stream, samples, size):
    chunks = (samples[at : at + size] for at in range(0, len(samples), size))
    return [result for chunk in chunks for result in stream.accept(chunk)] + stream.finish()


def finals(results):
    return [result for result in results if result.final]


def assert_scores(found, acoustic, samples):
    """Only silence may differ from the whole utterance's scores. Returns where it does."""
    more = found - acoustic.scores(acoustic.front_end(samples))
    silence = acoustic.system.silence_pdfs
    steady = more[:, silence[0]] > 1
    more[np.ix_(steady, silence)] -= SILENCE_BONUS
    np.testing.assert_allclose(more, 0, atol=2e-3)
    return steady


def test_silence_is_favoured_in_a_lull_and_not_in_speech(trained, clips):
    acoustic, (samples, (end,)) = Decoder.load(trained).model, with_gaps(clips[1:2], 0.6)
    stream, samples = ScoreStream(acoustic), samples.astype("f4")
    steady = assert_scores(np.vstack([*stream(samples), stream.last()]), acoustic, samples)
    end = round(100 * end)
    assert steady[end + 20 :].all() and not steady[35 : end - 35].any()


@pytest.mark.parametrize("length", [0, 150, 300, 1000, 1234, None])
def test_its_scores_are_the_whole_utterances(model, clips, length):
    acoustic, samples = Decoder.load(model).model, clips[0][:length].astype("f4")
    stream = ScoreStream(acoustic)
    cuts = np.sort(np.random.default_rng(0).integers(len(samples) + 1, size=20))
    found = np.vstack(
        [*(own for part in np.split(samples, cuts) for own in stream(part)), stream.last()]
    )
    assert_scores(found, acoustic, samples)


@pytest.mark.parametrize("offsets", [(-4, -3), (2, 9), (-1, 1)])
def test_frames_may_be_spliced_from_one_side(trained, clips, offsets):
    acoustic, samples = Decoder.load(trained).model, clips[0].astype("f4")
    (weight, bias), *others = acoustic.network.layers
    acoustic = replace(
        acoustic,
        transform=replace(InputTransform.identity(80), offsets=np.array(offsets)),
        network=replace(acoustic.network, layers=[(weight[:, :80].copy(), bias), *others]),
    )
    stream = ScoreStream(acoustic)
    found = np.vstack(
        [*(own for part in np.array_split(samples, 99) for own in stream(part)), stream.last()]
    )
    assert_scores(found, acoustic, samples)


def test_a_search_in_steps_is_the_whole_search_and_knows_its_best_path(model, clips):
    decoder = Decoder.load(model)
    scores = decoder.model.scores(decoder.model.front_end(np.concatenate(clips[:2])))
    trace = Traceback(search := decoder.search(5.0))
    for part in np.array_split(scores, 40):
        search.advance(part)
        found = trace()
        for ours, anew in zip(found, Traceback(search)(), strict=True):
            np.testing.assert_array_equal(ours, anew)
    whole, (tids, words, _) = decoder.lattice(scores, 5.0), found
    for name, values in search.lattice().to_arrays().items():
        np.testing.assert_array_equal(values, whole.to_arrays()[name])
    search.graph = replace(
        search.graph, fst=replace(search.graph.fst, final=np.zeros_like(search.graph.fst.final))
    )
    best = best_path(search.lattice(), 1 / decoder.options.lm_weight, decoder.options.word_penalty)
    assert tids.tolist() == best.tids.tolist() and words.tolist() == best.words.tolist()


def test_the_results_do_not_depend_on_the_chunks(model, clips):
    recognizer, (samples, _) = asr.Recognizer(model), with_gaps(clips[:3], 1)
    stream = asr.Stream(recognizer, RATE)
    first = streamed(stream, samples, len(samples))
    assert len(finals(first)) == 3 < len(first)
    assert streamed(stream, samples, 77) == streamed(stream, samples.tobytes(), 1001) == first
    assert streamed(stream, np.stack([samples / 32768] * 2, 1), 800) == first
    assert {type(result.seconds) for result in first} == {float}
    high = soxr.resample(samples / np.float32(32768), RATE, 44100)
    converted = streamed(stream, soxr.resample(high, 44100, RATE), 800)
    other = streamed(asr.Stream(recognizer, 44100), high, 441)
    assert [r.text for r in finals(other)] == [r.text for r in finals(converted)]


def test_a_stream_has_the_words_of_the_whole_file(model, clips):
    recognizer = asr.Recognizer(model)
    stream = asr.Stream(recognizer, RATE)
    whole = {str(n): recognizer.transcribe(c, RATE) for n, c in enumerate(clips)}
    found = {
        str(n): " ".join(r.text for r in finals(streamed(stream, c, 800)))
        for n, c in enumerate(clips)
    }
    assert word_errors(whole, found).wer < 2


def test_finals_come_soon_and_long_silence_adds_no_words_here_or_in_vosk(model, clips, tmp_path):
    """A recording has one clip three times, since each clip is in a room of its own.

    A clip ends 0.1 s or more after its last word.
    """
    asr.export(model, "vosk", tmp_path / "m")
    (folder := tmp_path / "talk").mkdir()
    stream, ours, ends = asr.Stream(asr.Recognizer(model), RATE), {}, {}
    for gap, number in product((1, 15), (1, 3)):
        key = f"{gap}-{number}"
        samples, ends[key] = with_gaps([clips[number]] * 3, gap)
        soundfile.write(folder / f"{key}.wav", samples := samples[: RATE * (1 - gap) or None], RATE)
        ours[key] = [
            ((at + 400) / RATE, result.text)
            for at in range(0, len(samples), 400)
            for result in finals(stream.accept(samples[at : at + 400]))
        ]
        stream.finish()
    theirs = vosk_results(tmp_path / "m", folder, 400)
    for found in (ours, {key: [(at, r["text"]) for at, r in own] for key, own in theirs.items()}):
        texts = {"1": {}, "15": {}}
        for key, results in found.items():
            times, (gap, number) = np.array([at for at, text in results if text]), key.split("-")
            assert len(times) == 3 and (times - ends[key]).max() < 0.7
            texts[gap][number] = " ".join(text for _, text in results)
        errors = word_errors(texts["1"], texts["15"])
        assert errors.insertions <= 2 and errors.wer < 15


def test_a_grammar_waits_within_a_command_and_rejects_the_rest(model, corpus, clips):
    texts = [" ".join(u.words) for u in read_corpus(corpus / "dev")]
    stream = asr.Stream(asr.Recognizer(model, grammar=[f"{texts[1]} {texts[3]}", texts[5]]), RATE)
    parts = with_gaps([clips[1]], 0.3)[0], with_gaps([clips[3], clips[0], clips[5]], 2)[0]
    found = finals(streamed(stream, np.concatenate(parts), 800))
    assert [result.text for result in found] == [f"{texts[1]} {texts[3]}", "", texts[5]]
    start = (sum(map(len, parts)) - len(clips[5])) / RATE - 2
    assert start < found[2].words[0].start < start + 0.45


def test_a_stream_does_not_grow(model, clips):
    stream, sizes = asr.Stream(asr.Recognizer(model), RATE), []
    samples = np.concatenate([*clips[:4], with_gaps(clips[4:5], 5)[0]])
    stream.accept(samples)
    first = stream._search.tokens  # which may double once, for the longest search
    tracemalloc.start()
    for _ in range(6):
        stream.accept(samples)
        tokens = stream._search.tokens
        sizes.append(tracemalloc.get_traced_memory()[0] - (tokens is not first) * tokens.nbytes)
    tracemalloc.stop()
    assert max(sizes[3:]) < 1.2 * max(sizes[:3]) + 50_000 and len(tokens) < 3 * len(first)


def test_the_command_answers_while_its_input_is_open(tdnnf, corpus, clips):
    command, pipes = [*COMMAND, "asr", "stream", tdnnf, f"--rate={RATE}"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes) as process:
        process.stdin.write(with_gaps(clips[:1], 1)[0].tobytes())
        process.stdin.flush()
        final = next(line for line in map(json.loads, process.stdout) if line["final"])
        process.stdin.close()
    assert (
        not process.returncode
        and final["text"] == " ".join(w["text"] for w in final["words"]) != ""
    )
    content = read_corpus(corpus / "dev")[0].audio.read_bytes()
    done = subprocess.run(command, input=content, capture_output=True)
    assert done.returncode == 1 and b"an audio file with a header" in done.stderr


def test_what_cannot_stream_is_refused(trained):
    recognizer = asr.Recognizer(trained)
    for rate, pause, message in ((10, 1, "sample rate must be"), (RATE, 0, "--pause cannot be 0")):
        with pytest.raises(HubbubError, match=message):
            asr.Stream(recognizer, rate, pause=pause)


def test_calibration_finds_the_true_probabilities():
    rng = np.random.default_rng(0)
    odds, misfits = rng.uniform(-3, 6, 20_000), rng.exponential(2, 20_000)
    evidence = np.column_stack([1 / (1 + np.exp(-odds)), misfits])
    true = 1 / (1 + np.exp(0.4 * misfits - 0.5 * odds - 1))
    calibration = calibration_of(evidence, rng.random(len(true)) < true)
    np.testing.assert_allclose(calibrated(evidence, calibration), true, atol=0.04)
    assert calibration_of(evidence[:0], true[:0]) == (0, 1, 0)


def test_a_trained_models_confidences_are_true_to_dev(model, corpus):
    heard = list(asr.transcribe(model, corpus / "dev"))
    errors = word_errors(corpus / "dev", {each.id: each.text for each in heard})
    doubts = sum(1 - word.confidence for each in heard for word in each.words)
    assert Decoder.load(model).options.calibration
    assert doubts == pytest.approx(errors.substitutions + errors.insertions, abs=2)
