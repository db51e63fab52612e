"""A FunASR config as Hubbub's settings, with an account of every key."""

import copy
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from hubbub.base.config import load_settings, parse_yaml
from hubbub.base.errors import HubbubError
from hubbub.base.progress import log
from hubbub.diarization.funasr.data_keys import STREAMS, read_data
from hubbub.diarization.funasr.key_report import KeyReport
from hubbub.diarization.funasr.network_keys import read_network
from hubbub.diarization.funasr.training_keys import read_training
from hubbub.diarization.settings import TrainSettings

REPORT = "translation.txt"

_IN_BOTH = "seed", "resume"
_MOST_REFUSALS = 5


def is_funasr(config: Mapping[str, Any]) -> bool:
    return any(key in config for key in ("token_list", "model_conf", "encoder_conf", "optim_conf"))


def is_theirs(override: str) -> bool:
    section = override.partition("=")[0].strip().partition(".")[0]
    return section in _IN_BOTH or section not in TrainSettings.model_fields


class Translation:
    def __init__(
        self,
        config: Mapping[str, Any],
        overrides: Sequence[str],
        origin: str,
        stage: str,
        folders: bool,
    ) -> None:
        """The config's one stage becomes ``stage``. ``folders`` of audio replace its streams."""
        self._origin, self._folders = origin, folders
        self._keys = report = KeyReport(_overridden(config, overrides))
        read_network(report)
        self.network = {
            key: value
            for key, value in report.values.items()
            if key.startswith(("network.", "features."))
        }
        self._network_refusals = list(report.refused.values())
        read_training(report, stage)
        self._foreign_streams = read_data(report, stage, folders)
        self.out = str(report.get("output_dir", ""))
        report.put("output_dir", {})
        report.close()

    def applied_to(self, settings: TrainSettings, *, network_only: bool = False) -> TrainSettings:
        report = self._keys
        if refusals := self._network_refusals if network_only else list(report.refused.values()):
            more = len(refusals) - _MOST_REFUSALS
            told = [*refusals[:_MOST_REFUSALS], *[f"and {more} more"] * (more > 0)]
            raise HubbubError(f"{self._origin}: " + "; ".join(told))
        try:
            return load_settings(
                TrainSettings, self.network if network_only else report.values, defaults=settings
            )
        except HubbubError as error:
            cause = str(error).removeprefix("config: ")
            keys = [
                key for key, ours in report.honoured.items() if cause.split()[0].rstrip(":") in ours
            ]
            raise HubbubError(": ".join([self._origin, *keys[:1], cause])) from None

    def tell(self, settings: TrainSettings) -> None:
        for key, names in self._foreign_streams.items():
            fault = (
                f"{self._origin}: {key} lists the streams {', '.join(names)}, which are another "
                f"job's: SOND needs {', '.join(STREAMS)}"
            )
            if not self._folders and not settings.data.train.speech:
                raise HubbubError(
                    f"{fault}. Name a folder of recordings with RTTM, or add --set '{key}="
                    f"[{', '.join(f'[FILE, {name}, kaldi_ark]' for name in STREAMS)}]'"
                )
            log.warning("%s. They are not used", fault)
        idle = {key.partition(".")[0] for key in self._keys.idle}
        idle -= {key.partition(".")[0] for key in self._keys.honoured if key in self._keys.given}
        unused = ", ".join(sorted(idle))
        log.info("%s: without effect (RUN/%s says why): %s", self._origin, REPORT, unused)

    def report(self) -> str:
        report, reasons = self._keys, dict[str, list[str]]()
        lines = ["Honoured", ""]
        for key in report.given:
            if key in report.idle:
                reasons.setdefault(report.idle[key], []).append(key)
            else:
                became = ", ".join(
                    f"{ours} = {report.values[ours]!r}"
                    for ours in dict.fromkeys(report.honoured[key])
                )
                lines.append(f"  {key}: {became or 'as given'}")
        for reason, keys in reasons.items():
            lines += ["", f"No effect, since {reason}", ""]
            lines += textwrap.wrap(
                ", ".join(keys), 100, initial_indent="  ", subsequent_indent="  "
            )
        return "\n".join(lines) + "\n"


def _overridden(config: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    config = copy.deepcopy(dict(config))
    for override in overrides:
        name, equals, text = override.partition("=")
        if not equals:
            raise HubbubError(f"--set {override}: there is no '=': write key=value")
        *sections, key = name.strip().split(".")
        place = config
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        place[key] = (
            text.strip("'\" ") if key == "noise_db_range" else parse_yaml(text, f"--set {override}")
        )
    return config
