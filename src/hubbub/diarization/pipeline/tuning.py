"""Choosing thresholds on recordings with references, one at a time and then all again."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hubbub.base.config import dump_settings, flatten, load_settings
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths, write_text
from hubbub.base.foreign import check_ending
from hubbub.base.guard import check_output, guarded, may_replace
from hubbub.base.progress import log
from hubbub.diarization.model import Model
from hubbub.diarization.pipeline.diarizer import Pipeline, turns_of
from hubbub.diarization.pipeline.first_pass import FirstPass, SpeakerActivity
from hubbub.diarization.pipeline.segmented_pass import SegmentedPass
from hubbub.diarization.pipeline.sond_pass import sond_pass
from hubbub.diarization.pipeline.waveform import Waveform
from hubbub.diarization.thresholds import Thresholds
from hubbub.formats.conversations import read_conversations
from hubbub.scoring import diarization_errors

Choices = Mapping[str, Sequence[Any]]

_SPEECH: Choices = {
    "speech.chance": (0.1, 0.15, 0.25, 0.35, 0.5, 0.7),
    "speech.pause": (0.1, 0.2, 0.3, 0.5, 0.8, 1.2),
    "speech.margin": (0, 0.05, 0.1, 0.2),
}
_FACTORS = {"linkage": (0.8, 0.9, 1.1, 1.2), "separation": (0.5, 0.75, 1.3, 1.7), "doubt": (0.5, 2)}
_SEGMENTER: Choices = {
    "segmenter.speech": (0.3, 0.4, 0.5, 0.6, 0.7),
    "segmenter.overlap": (0.2, 0.35, 0.5, 0.7, 1),
    "segmenter.pause": (0, 0.2, 0.5, 0.8, 1.2),
    "segmenter.linkage": (0.15, 0.2, 0.25),
    "segmenter.separation": (0.02, 0.04, 0.06, 0.09),
    "segmenter.doubt": (0.15, 0.3, 0.6),
    "segmenter.voice": (3, 10, 20),
}
_SCALES: Choices = {"onnx_scale": (1, 1.5, 2, 2.5, 3, 3.5)}
_SOND: Choices = {
    "sond.overlap": (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1),
    "sond.trust": (0, 0.5, 0.65, 0.8, 1),
    "sond.silence": (0, 0.1, 0.2, 0.35, 0.5),
    "sond.median": (0, 0.4, 0.88),
}
_REFINER: Choices = {
    "refiner.silence": (0, 0.1, 0.3, 0.5),
    "refiner.add": (0.35, 0.5, 0.7, 0.85, 1),
    "refiner.voice": (0, 0.2, 0.5, 1, 3),
}
_LEAST_GAIN = 0.1  # points: less is no reason to leave a default
_LITTLE_SPEECH = 600  # seconds


@guarded()
def tune(
    data: StrPath | Sequence[StrPath],
    *,
    model: StrPath | None = None,
    out: StrPath | None = None,
    device: str = "auto",
    embedder: StrPath | None = None,
) -> dict[str, Any]:
    """Find the thresholds with the lowest DER on recordings with RTTM, and return a summary.

    They are stored in ``model``, and in the YAML file ``out``, which serves as a ``config``.
    Both first passes are tried, with the ONNX ``embedder`` if there is one.
    """
    if not model and not out:
        raise HubbubError("the thresholds need a home: give --model, or --out for a YAML file")
    pipeline = Pipeline(model, None, {}, None, (), device, embedder)
    if out:
        check_ending(Path(out), (".yaml", ".yml"))
    dev = _DevSet(paths(data), pipeline)
    if out:
        check_output(Path(out))
    plain = Thresholds(embedder=str(Path(embedder).resolve())) if embedder else Thresholds()
    best = min(map(dev.first_pass, _starts(pipeline, plain)), key=lambda found: found[0])
    summary = {"der_before": dev.whole(plain), "first_pass_der": best[0]}
    if pipeline.model:
        starts = [_changed(best[1], "sond.levelled", levelled) for levelled in (True, False)]
        if dev.refines(best[1]):
            starts = [best[1], plain, *(_changed(each, "refiner.used", False) for each in starts)]
        options = [dev.second_pass(each) for each in starts] + [plain]
        best = min(((dev.whole(each), each) for each in options), key=lambda found: found[0])
    der, thresholds = best
    if model and pipeline.model:
        may_replace(file := Model.file_in(Path(model)))
        replace(pipeline.model, thresholds=thresholds).save(file)
    if out:
        write_text(Path(out), dump_settings(thresholds))
    usual = dict(flatten(Thresholds().model_dump()))
    changed = {key: value for key, value in flatten(thresholds.model_dump()) if value != usual[key]}
    return summary | {"der": der, "changed": changed}


class _DevSet:
    def __init__(self, folders: list[Path], pipeline: Pipeline) -> None:
        self._pipeline, self._waveforms, self._reference, self._regions = pipeline, {}, {}, {}
        for number, folder in enumerate(folders):
            folder = folder / "dev" if (folder / "dev").is_dir() else folder
            for each in read_conversations(folder):
                if each.audio is None or each.turns is None:
                    lack = "audio" if each.audio is None else "reference"
                    raise HubbubError(
                        f"{folder}: '{each.key}' has no {lack}: add it, or take it out"
                    )
                key, waveform = f"{number}/{each.key}", Waveform.read(each.audio)
                self._waveforms[key], self._reference[key] = waveform, each.turns
                self._regions[key] = each.regions or [(0, waveform.seconds)]
        self._first_passes: dict[object, dict[str, FirstPass | SegmentedPass]] = {}
        seconds = sum(end - start for own in self._reference.values() for start, end, _ in own)
        if seconds < _LITTLE_SPEECH:
            log.warning(
                "%.0f s of speech is little to tune on: the gain may not carry over", seconds
            )

    def first_pass(self, start: Thresholds) -> tuple[float, Thresholds]:
        section = "encoder" if start.embedder == "encoder" else "resemblyzer"
        distances = {
            f"{section}.{name}": [round(f * getattr(getattr(start, section), name), 3) for f in own]
            for name, own in _FACTORS.items()
        }
        choices = _SEGMENTER if start.wants_segmenter else {**_SPEECH, **distances}
        choices = {**_SCALES, **choices} if start.by_onnx else choices
        return _descend(start, choices, lambda each: self._der(self._first(each)))

    def second_pass(self, start: Thresholds) -> Thresholds:
        return _descend(start, _REFINER if self.refines(start) else _SOND, self._scorer(start))[1]

    def refines(self, thresholds: Thresholds) -> bool:
        model, wanted = self._pipeline.model, thresholds.refiner.used and thresholds.wants_segmenter
        return bool(wanted and model and model.refiner and self._pipeline.segmenter)

    def whole(self, thresholds: Thresholds) -> float:
        return self._scorer(thresholds)(thresholds)

    def _scorer(self, start: Thresholds) -> Callable[[Thresholds], float]:
        """Run SOND once, and return a function from thresholds on its posteriors to the DER."""
        first, model, most = self._first(start), self._pipeline.model, self._pipeline.bounds[1]
        results = {
            key: sond_pass(model, self._waveforms[key], found, {}, most, start)
            for key, found in first.items()
            if model and found.active.any()
        }
        return lambda each: self._der(first | {k: v.speakers(each) for k, v in results.items()})

    def _first(self, thresholds: Thresholds) -> dict[str, SpeakerActivity]:
        levelled = thresholds.embedder == "encoder" and thresholds.sond.levelled
        if (
            kind := (thresholds.wants_segmenter, thresholds.embedder, levelled)
        ) not in self._first_passes:
            self._first_passes[kind] = {
                key: self._pipeline.first_pass(waveform, thresholds)
                for key, waveform in self._waveforms.items()
            }
        bounds, passes = self._pipeline.bounds, self._first_passes[kind]
        return {key: own.speakers(thresholds, bounds, {}) for key, own in passes.items()}

    def _der(self, found: Mapping[str, SpeakerActivity]) -> float:
        turns = {key: turns_of(speakers) for key, speakers in found.items()}
        return diarization_errors(self._reference, turns, uem=self._regions).der or 0.0


def _starts(pipeline: Pipeline, plain: Thresholds) -> list[Thresholds]:
    found = [*([plain] if pipeline.segmenter else []), plain.with_vad()]
    own = pipeline.model and not plain.by_onnx
    return [*found, Thresholds(embedder="encoder").with_vad()] if own else found


def _changed(thresholds: Thresholds, name: str, value: Any) -> Thresholds:
    return load_settings(Thresholds, {name: value}, defaults=thresholds)


def _descend(
    best: Thresholds, choices: Choices, der_of: Callable[[Thresholds], float]
) -> tuple[float, Thresholds]:
    lowest = der_of(best)
    for name, values in [*choices.items()] * 2:
        der, value = min((der_of(_changed(best, name, value)), value) for value in values)
        if der < lowest - _LEAST_GAIN:
            lowest, best = der, _changed(best, name, value)
            log.info("%s=%s: DER %.2f%%", name, value, der)
    return lowest, best
