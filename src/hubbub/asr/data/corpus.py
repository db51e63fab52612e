"""The files that a user gives to training, with their words spelt alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hubbub.asr.data.examples import under
from hubbub.asr.data.sense import check_transcripts
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.espeak import espeak
from hubbub.asr.lang.g2p import G2p
from hubbub.asr.lang.headwords import with_clitics
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, paths
from hubbub.base.problems import complain, remark, tolerated
from hubbub.base.text import names, some
from hubbub.base.words import Normaliser, is_tag
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import read_corpus
from hubbub.formats.lexicon import Lexicon, read_lexicon
from hubbub.hmm.graphemes import with_letter_names
from hubbub.hmm.phones import PhoneSet
from hubbub.lm.sources import LmSources

_MOST_UNKNOWN = 0.5
# eSpeak NG's plain English drops the r of "four". Training can mute a phone, but not add one.
_ACCENTS = {"en": "en-us"}


@dataclass(frozen=True)
class Sources:
    train: list[Utterance]
    dev: list[Utterance]
    lexicon: Lexicon
    g2p: G2p
    lm: LmSources
    listed: list[str]
    """The words of the user's lexicon, or of the model that training goes on from."""
    unknown: dict[str, int]
    """The training words without a pronunciation, the commonest first."""
    phones: PhoneSet | None = None
    """Those of the model that training goes on from, and any that the training words add."""

    @property
    def other_words(self) -> set[str]:
        """The words that can be recognized besides training's. Dev's own are not among them."""
        listed = [] if self.lm.as_given else self.listed
        return {word for word in (*listed, *self.lm.words) if word in self.lexicon}


def read_sources(
    corpus: StrPath | None,
    dev: StrPath | None = None,
    lexicon: StrPath | None = None,
    lm: StrPath | Sequence[StrPath] | None = None,
    language: str | None = None,
    digraphs: str | Sequence[str] = (),
    tier: str | Sequence[str] = (),
    inherited: tuple[Dictionary, PhoneSet] | None = None,
    *,
    order: int = 3,
    letter_names: bool = True,
    taught: Sequence[Utterance] = (),
) -> Sources:
    """With a model's dictionary and phones, its words stay, and new ones may bring new phones.

    The utterances that a teacher has ``taught`` join the corpus, and take on its spelling.
    """
    parts: dict[str, list[Utterance]] = {"train": [], "dev": []}
    for name, place in zip(parts, (corpus, dev), strict=True):
        with tolerated():
            parts[name] = under(name, read_corpus(Path(place), tiers=names(tier))) if place else []
            if place and not parts[name]:
                complain(f"{place} has no utterance that can be used: check the transcripts")
    given, lms = None, LmSources.read([], Normaliser(), order)
    with tolerated():
        given = read_lexicon(Path(lexicon)) if lexicon else None
    if inherited and (language or any(names(digraphs))):
        raise HubbubError("--init keeps its model's phones: leave out --language and --digraphs")
    own, parts["train"] = parts["train"], [*parts["train"], *taught]
    g2p = inherited[0].g2p if inherited else _g2p(own or taught, bool(lexicon), language, digraphs)
    written = [word for part in parts.values() for u in part for word in u.words or ()]
    g2p = g2p.heeding(given or {}, written)
    if corpus and own:
        check_transcripts(Path(corpus), own, given or {}, bool(g2p.language))
    if spaced := [word for word in given or () if " " in word]:
        remark(f"{lexicon}: transcripts part at spaces, so these are not used: {some(spaced)}")
    train, held = (
        [replace(u, words=u.words and g2p.words(u.words)) for u in part] for part in parts.values()
    )
    with tolerated():
        lms = LmSources.read(paths(lm or ()), g2p, order)
    words, lm_words = g2p.lexicon(given or {}), lms.words
    listed = list((inherited[0].lexicon if inherited else {}) | words)
    spoken = [word for utterance in train + held for word in utterance.words or ()]
    wanted = [*spoken, *lm_words]
    counts = Counter(word for utterance in train for word in utterance.words or ())
    phones = None
    if inherited:
        phones = _with_new_phones(*inherited, words, counts)
        words = inherited[0].covering(wanted, phones, lexicon if given else None)
    elif g2p.guesses:
        words = g2p.completed(words, wanted)
        words = with_letter_names(words, counts) if letter_names and not language else words
    else:
        words = with_clitics(words, wanted)
    unknown = Counter({word: count for word, count in counts.items() if word not in words})
    if unknown.total() > _MOST_UNKNOWN * counts.total() and (given or not lexicon):
        complain(
            f"{lexicon or corpus or 'the teacher'} has no pronunciation for "
            f"{unknown.total() / counts.total():.0%} "
            f"of the words spoken ({some([word[:30] for word, _ in unknown.most_common()])}): "
            + (
                "use the lexicon of this corpus"
                if g2p.own_phones
                else "put spaces between the words"
            )
        )
    elif lm_words and words and not any(word in words and not is_tag(word) for word in lm_words):
        files = some([str(path) for path in paths(lm or ())])
        complain(f"no word of {files} is in {lexicon}: use a model of this language")
    return Sources(train, held, words, g2p, lms, listed, dict(unknown.most_common()), phones)


def _with_new_phones(
    dictionary: Dictionary, phones: PhoneSet, given: Lexicon, spoken: Counter[str]
) -> PhoneSet:
    """A lexicon that is mostly in other phones adds none, and so is refused."""

    def used(lexicon: Lexicon, words: Iterable[str]) -> set[str]:
        return {phone for word in words for sounds in lexicon.get(word, ()) for phone in sounds}

    if 2 * len(used(given, given).difference(phones.bases)) > len(used(given, given)):
        return phones
    lexicon, g2p = dictionary.lexicon | given, dictionary.g2p
    more = phones.extended(used(g2p.completed(lexicon, spoken) if g2p.guesses else lexicon, spoken))
    if new := list(more.bases[len(phones.bases) :]):
        remark(f"the model lacks the phones {some(new, 20)}, and learns them from this audio alone")
    return more


def _g2p(
    train: Sequence[Utterance],
    own_phones: bool,
    language: str | None,
    digraphs: str | Sequence[str],
) -> G2p:
    groups = " ".join(names(digraphs)).replace(",", " ").lower().split()
    if groups and (own_phones or language):
        raise HubbubError("--digraphs is for letters as phones: leave out --lexicon and --language")
    if language:
        language = _ACCENTS.get(language.lower(), language)
        espeak("g2p").phones("", language)
    elif not own_phones:
        remark("there is no --lexicon or --language, so each word's letters serve as its phones")
    written = Normaliser.of(" ".join(utterance.words or ()) for utterance in train)
    if written.characters:
        remark("the transcripts have no spaces, so each character is a word, and WER is CER")
    return G2p(written.upper, written.characters, language, groups, own_phones)
