"""Models of transformers, cut up and put together again, against transformers itself."""

import json
import os
import shutil
import subprocess
import sys
from itertools import groupby

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch

from hubbub import HubbubError, asr
from hubbub.asr.decoding.recognizer import Decoder
from hubbub.asr.models.assembly import Alphabet, Assembly
from hubbub.asr.models.pretrained import Pretrained
from hubbub.features.transform import InputTransform
from hubbub.formats.corpus import read_corpus
from hubbub.scoring import word_errors
from support.commands import COMMAND
from support.encoders import FAMILIES, save_ctc_model

ENGLISH = "facebook/wav2vec2-base-960h"


def noise(frames, seed=0):
    return 0.1 * np.random.default_rng(seed).standard_normal(320 * frames, "f4")


@torch.no_grad()
def their_logits(model, samples):
    """We pad by 80 samples, so that the last frame is not lost."""
    plain = np.pad((samples - samples.mean()) / samples.std(), (0, 80))
    return model(torch.from_numpy(plain)[None]).logits[0].numpy()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    save_ctc_model(folder := tmp_path_factory.mktemp("tiny"), "wav2vec2")
    return folder


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_gives_its_own_logits_wherever_it_is_cut(family, tmp_path):
    model, tokens = save_ctc_model(tmp_path / "model", family)
    pretrained, alphabet = (
        kind(str(tmp_path / "model")) for kind in (Pretrained.described, Alphabet.of)
    )
    clips = [noise(frames, frames) for frames in (40, 37, 3)]  # two share a batch
    for tuned in (0, 2, 3):
        assembly = Assembly(pretrained, [1, 3], tuned)
        front_end = assembly.front_end().on("cpu", "float32")
        network = assembly.network(len(alphabet.rows), 1, 8, 0, alphabet).trained()
        for clip, feats in zip(clips, front_end.of_each([32768 * c for c in clips]), strict=True):
            ours = network.scores(feats, InputTransform.identity(front_end.width), np.zeros(1))
            np.testing.assert_allclose(ours, their_logits(model, clip)[:, alphabet.rows], atol=0.05)

    logits = their_logits(model, clip := noise(60))
    logits[:, 0] = logits[0, tokens.index("|")] = -99
    asr.export(tmp_path / "model", "onnx", tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (found,) = session.run(None, {"samples": np.append(clip, clip[:99])})
    expected = torch.from_numpy(their_logits(model, clip)[:, alphabet.rows]).log_softmax(1)
    np.testing.assert_allclose(found, expected, atol=1e-3)
    labels = json.loads(session.get_modelmeta().custom_metadata_map["labels"])
    said = "".join(tokens[n] for n, _ in groupby(logits.argmax(1))).replace("<pad>", "")
    assert (
        "".join(labels[n] for n, _ in groupby(found.argmax(1))).split()
        == said.replace("|", " ").split()
    )


def test_whisper_without_padding_is_near_whisper_with_it(data):
    """The level is set alike on both sides, and the memory is shown to be what does it."""
    import transformers

    name = "openai/whisper-tiny"
    samples, _ = soundfile.read(read_corpus(data / "data/mboshi/dev")[0].audio, dtype="float32")
    mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=16000, return_tensors="pt")
    mel = mel.input_features - mel.input_features.max() + 1.2
    with torch.no_grad():
        encoder = transformers.WhisperModel.from_pretrained(name).encoder
        padded = encoder(mel, output_hidden_states=True).hidden_states[3][0].numpy()
    front_end = Assembly(Pretrained.described(name), [3]).front_end().on("cpu", "float32")
    forgetful = {
        k: v[:0] if k.endswith(("places", "counts")) else v for k, v in front_end.weights.items()
    }

    def likeness(front_end):
        ours = front_end(32768 * samples).astype("f4")
        return np.mean(
            [np.corrcoef(a, b)[0, 1] for a, b in zip(ours.T, padded[: len(ours)].T, strict=True)]
        )

    assert likeness(front_end) > 0.96 > likeness(front_end.with_weights(forgetful))


def test_audio_of_any_length_has_a_frame_for_every_shift(tiny):
    front_end = Decoder.load(tiny).model.front_end
    for samples in (0, 319, 320, 641, 320 * 1501 + 5, 320 * 3333):
        audio = 3000 * noise(3333)[:samples]
        pieces = front_end.in_pieces(audio, 200, 1)
        assert [len(feats) for _, feats in pieces] == [s.stop - s.start for s in pieces.spans]
        assert len(front_end(audio)) == pieces.spans[-1].stop == samples // 320
        assert max(span.stop - span.start for span in pieces.spans) <= 1500


def test_a_hubs_ctc_model_transcribes_and_aligns_long_audio_at_any_rate(data, tmp_path):
    parts = sorted(
        read_corpus(data / "data/librispeech_mini/dev"), key=lambda u: u.audio.stat().st_size
    )
    parts = parts[10:60:7]
    clips = [np.pad(soundfile.read(part.audio)[0], (0, 24000)) for part in parts]
    starts, words = np.cumsum([0, *map(len, clips)]) / 16000, [w for p in parts for w in p.words]
    assert starts[-1] > 31
    soundfile.write(talk := tmp_path / "talk.wav", np.repeat(np.concatenate(clips), 2), 32000)
    talk.with_suffix(".txt").write_text(" ".join(words))
    (heard,), (aligned,) = asr.transcribe(ENGLISH, talk), asr.align(ENGLISH, talk)
    assert word_errors({"talk": words}, {"talk": heard.text}).wer < 12
    owners = np.repeat(np.arange(len(parts)), [len(part.words) for part in parts])
    for word, n in zip(aligned.words, owners, strict=True):
        assert starts[n] <= word.start < word.end < starts[n + 1] - 1.4
    near = [
        any(w.text == o.text and abs(w.start - o.start) < 0.065 for o in aligned.words)
        for w in heard.words
    ]
    assert sum(near) > 0.85 * len(words)
    soundfile.write(talk, clips[0], 16000)
    talk.with_suffix(".txt").write_text(" ".join(parts[1].words))
    assert "does not sound like" in next(asr.align(ENGLISH, talk)).error


def test_it_takes_a_language_model_and_hot_words_and_hears_nothing_in_silence(data, tmp_path):
    parts = read_corpus(data / "data/an4/dev")[::4]
    clips, said = [soundfile.read(p.audio) for p in parts], dict(enumerate(p.words for p in parts))
    (tmp_path / "text").write_text(
        "\n".join(" ".join(u.words) for u in read_corpus(data / "data/an4/train"))
    )

    def wer(**options):
        recognizer = asr.Recognizer(ENGLISH, **options)
        assert not recognizer.transcribe(np.zeros(32000), 16000)
        return word_errors(
            said, dict(enumerate(recognizer.transcribe(*clip) for clip in clips))
        ).wer

    plain = wer()
    assert wer(lm=tmp_path / "text") < 0.7 * plain
    assert wer(hotwords=[" ".join(words) for words in said.values()]) < 0.85 * plain


def test_what_cannot_be_used_is_named_with_its_cure(tiny, tmp_path):
    def changed(name, file, **changes):
        folder = shutil.copytree(tiny, tmp_path / name)
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))
        return folder

    pickled, cut = changed("pickled", "config.json"), changed("cut", "config.json")
    (pickled / "model.safetensors").rename(pickled / "pytorch_model.bin")
    os.truncate(cut / "model.safetensors", 9999)
    for folder, message in (
        (pickled, "no model.safetensors, and other weights could run code"),
        (cut, "is damaged"),
        (
            changed("bert", "config.json", model_type="bert"),
            "is a 'bert' model: use one of Whisper",
        ),
        (
            changed("deep", "config.json", num_hidden_layers=4),
            "do not fit its config.json .it lacks",
        ),
        (changed("wide", "config.json", intermediate_size=9), "their shapes differ"),
        (changed("odd", "config.json", hidden_size="wide"), "config.json .* cannot be used"),
        (changed("bare", "config.json", architectures=["Wav2Vec2Model"]), "train CORPUS --encoder"),
        (changed("phones", "tokenizer_config.json", word_delimiter_token="#"), "delimiter '#'"),
    ):
        with pytest.raises(HubbubError, match=message):
            asr.Recognizer(folder)
    for to in ("vosk", "kaldi"):
        with pytest.raises(HubbubError, match="--to onnx, or train without --encoder"):
            asr.export(tiny, to, tmp_path / to)


def test_a_repositorys_code_is_never_run(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    code = {"auto_map": {"AutoModel": "own.Model"}, "attn_implementation": "someone/kernel"}
    config = json.loads((folder / "config.json").read_text()) | code
    (folder / "config.json").write_text(json.dumps(config))
    assert len({asr.Recognizer(f).transcribe(noise(50), 16000) for f in (tiny, folder)}) == 1
    assert not (tmp_path / "ran").exists()


def test_offline_or_without_the_extra_one_message_says_what_to_fetch(tiny, tmp_path):
    soundfile.write(tmp_path / "a.wav", noise(50), 16000)
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    hidden = (
        "import sys; sys.modules['transformers'] = None; from hubbub.cli.main import main; main()"
    )
    for command, model, message in (
        (COMMAND, ENGLISH, f"hf download {ENGLISH} --local-dir"),
        ([sys.executable, "-c", hidden], tiny, 'pip install ".[pretrained]"'),
    ):
        arguments = [*command, "asr", "transcribe", model, tmp_path / "a.wav"]
        done = subprocess.run(arguments, env=offline, capture_output=True, text=True)
        assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.cuda
def test_a_gpu_hears_what_the_cpu_does(data):
    audio = [part.audio for part in read_corpus(data / "data/librispeech_mini/dev")[:6]]
    cpu, gpu = (
        {t.id: t.text for t in asr.transcribe(ENGLISH, audio, device=d)} for d in ("cpu", "cuda")
    )
    assert word_errors(cpu, gpu).wer < 3
