"""What the user says of a corpus: where its text is, who speaks, and which of it is wanted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubbub.base.errors import HubbubError
from hubbub.base.problems import complain
from hubbub.base.text import composed
from hubbub.formats.corpora.utterance import Utterance, as_id, locate

STEM = "{stem}"


@dataclass(frozen=True)
class Reading:
    tiers: Sequence[str] = ()
    transcripts: str | None = None
    """The path of a recording's transcript, from its folder, with ``{stem}`` for its name."""
    speaker_pattern: str | None = None
    transcribed: bool = True
    """Whether the words are wanted. If not, ELAN's blank segments are utterances too."""
    fill: bool = False
    """Whether only blank segments are."""

    def __post_init__(self) -> None:
        if self.transcripts is not None and STEM not in self.transcripts:
            raise HubbubError(
                f"--transcripts '{self.transcripts}' names the same file for all recordings: put "
                f"{STEM} for the audio's name without its ending, as in '{STEM}.words'"
            )
        try:
            re.compile(self.speaker_pattern or "")
        except re.error as error:
            raise HubbubError(
                f"--speaker-pattern '{self.speaker_pattern}' is no regular expression ({error}): "
                "write one such as '^[^_]+'"
            ) from None

    def transcript_of(self, audio: Path) -> Path:
        return locate((self.transcripts or "").replace(STEM, audio.stem), audio.parent)

    def with_speaker(self, whole: Utterance) -> Utterance:
        """The group ``speaker`` of the pattern in the file's name, or its first, or all of it."""
        if not self.speaker_pattern or not isinstance(whole.audio, Path):
            return whole
        pattern = re.compile(composed(self.speaker_pattern))
        group = pattern.groupindex.get("speaker", min(pattern.groups, 1))
        found = pattern.search(composed(whole.audio.stem))
        if found and (speaker := as_id(found[group] or "")):
            return replace(whole, speaker=speaker)
        complain(
            f"{whole.audio}: --speaker-pattern '{self.speaker_pattern}' finds no speaker in "
            f"'{whole.audio.stem}': correct the pattern, or rename the file"
        )
        return whole
