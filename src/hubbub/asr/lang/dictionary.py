"""The words that go with a model: what it needs to align, and to take another vocabulary."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hubbub.asr.lang.g2p import G2p
from hubbub.asr.lang.headwords import with_clitics
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, check_stamp, damaged, read_json, stamp, write_json
from hubbub.base.problems import collecting
from hubbub.base.progress import log
from hubbub.base.text import some
from hubbub.formats.lexicon import Lexicon, read_lexicon
from hubbub.hmm.phones import PhoneSet
from hubbub.hmm.pronunciation_stats import PronunciationStats

FILE, _KIND, _VERSION = "dictionary.json", "hubbub-dictionary", 3


@dataclass(frozen=True)
class Dictionary:
    lexicon: Lexicon
    g2p: G2p
    pronunciation_stats: PronunciationStats

    def heeding(self, more: StrPath | None) -> Self:
        """Ready for text that has the words of the lexicon ``more``."""
        if not more:
            return self
        with collecting():  # ``covering`` reports its faults
            return replace(self, g2p=self.g2p.heeding(read_lexicon(Path(more))))

    def covering(
        self, words: Iterable[str], phones: PhoneSet, more: StrPath | None, *, anyhow: bool = False
    ) -> Lexicon:
        """The lexicon, with the file ``more`` and with G2P for the rest of ``words``.

        ``anyhow`` guesses even from letters to a lexicon's phones, and leaves out unknown sounds.
        """
        known = {*phones.bases, "sil"}
        added = self.g2p.lexicon(read_lexicon(Path(more))) if more else {}
        if strange := {p for variants in added.values() for own in variants for p in own} - known:
            raise HubbubError(
                f"{more} has phones that the model lacks ({some(sorted(strange))}): use only "
                f"{' '.join(phones.bases)}"
            )
        lexicon = with_clitics(
            self.lexicon | added, () if self.g2p.guesses else (words := [*words])
        )
        if self.g2p.guesses or anyhow:
            for word, variants in self.g2p.completed(lexicon, words).items():
                sounds = next(iter(variants))
                usable = tuple(phone for phone in sounds if phone in known)
                if word not in lexicon and usable and (anyhow or usable == sounds):
                    lexicon[word] = {usable: 1.0}
        return lexicon

    def at_any_cost(self, words: set[str], phones: PhoneSet, more: StrPath | None) -> Lexicon:
        """``covering`` anyhow, with a warning if the guesses are too poor to have trained on."""
        if not self.g2p.guesses and (new := sorted(words - self.covering((), phones, more).keys())):
            told = "%d words are pronounced by guesswork (%s): give --lexicon"
            log.warning(told, len(new), some(new))
        return self.covering(words, phones, more, anyhow=True)

    def save(self, folder: Path) -> None:
        rows = {
            word: {" ".join(sounds): p for sounds, p in variants.items()}
            for word, variants in self.lexicon.items()
        }
        said = [
            f"{word} {count} {' '.join(map(str, own))}"
            for (word, own), count in self.pronunciation_stats.said.items()
        ]
        g2p = self.g2p
        spelling = {"upper": g2p.upper, "characters": g2p.characters, "language": g2p.language}
        letters = {"digraphs": g2p.digraphs, "rules": dict(g2p.rules), "modifiers": g2p.modifiers}
        content: dict[str, object] = {
            "spelling": spelling | letters | {"own_phones": g2p.own_phones},
            "lexicon": rows,
        }
        content |= {"said": said, "paused": self.pronunciation_stats.paused}
        write_json(folder / FILE, stamp(_KIND, _VERSION) | content)

    @classmethod
    def load(cls, folder: Path) -> Self:
        check_stamp(folder / FILE, content := read_json(folder / FILE), _KIND, _VERSION)
        try:
            lexicon = {
                word: {tuple(sounds.split()): p for sounds, p in variants.items()}
                for word, variants in content["lexicon"].items()
            }
            rows = map(str.split, content["said"])
            said = Counter({(word, tuple(map(int, own))): int(n) for word, n, *own in rows})
            # Earlier versions lack these keys.
            own = {"characters": False, "rules": {}, "modifiers": False} | content["spelling"]
            g2p = G2p(
                own["upper"], own["characters"], own["language"], own["digraphs"],
                own["own_phones"], modifiers=own["modifiers"],
                rules=tuple((letters, tuple(sounds)) for letters, sounds in own["rules"].items()),
            )  # fmt: skip
            g2p = g2p.heeding(lexicon) if g2p.own_phones else g2p
            return cls(lexicon, g2p, PronunciationStats(said, Counter(content["paused"])))
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise damaged(folder / FILE, repr(error)) from None
