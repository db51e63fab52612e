"""The files that a user gives to training, with their words spelt alike."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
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
from hubbub.formats.corpora.reading import Reading
from hubbub.formats.corpora.utterance import Utterance
from hubbub.formats.corpus import joined, read_corpora
from hubbub.formats.lexicon import Lexicon, read_lexicon
from hubbub.formats.rules import Rules, read_rules
from hubbub.formats.run_files import DEFAULTS
from hubbub.hmm.graphemes import with_letter_names
from hubbub.hmm.phones import PhoneSet
from hubbub.lm.sources import LmSources

_MOST_UNKNOWN, _FEW_OTHERS = 0.5, 0.1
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
    as_written: dict[str, Utterance] = field(default_factory=dict)
    """By id, the utterances before their words were normalised."""
    repeated: bool = False
    """Whether the corpora have nearly all the words of the model that training goes on from."""

    @property
    def other_words(self) -> set[str]:
        """The words that can be recognized besides training's. Dev's own are not among them."""
        listed = [] if self.lm.as_given else self.listed
        return {word for word in (*listed, *self.lm.words) if word in self.lexicon}


def read_sources(
    corpus: StrPath | Sequence[StrPath] | None,
    dev: StrPath | None = None,
    lexicon: StrPath | None = None,
    lm: StrPath | Sequence[StrPath] | None = None,
    language: str | None = None,
    digraphs: str | Sequence[str] = (),
    rules: StrPath | None = None,
    reading: Reading | None = None,
    inherited: tuple[Dictionary, PhoneSet] | None = None,
    edition: int = DEFAULTS,
    *,
    order: int = 3,
    letter_names: bool = True,
    taught: Sequence[Utterance] = (),
) -> Sources:
    """With a model's dictionary and phones, its words stay, and new ones may bring new phones.

    The utterances that a teacher has ``taught`` join the corpus, and take on its spelling.
    """
    places = paths(corpus or ())
    corpora = read_corpora([*places, *paths(dev or ())], reading or Reading())
    parts = {"train": joined(corpora[: len(places)]), "dev": joined(corpora[len(places) :])}
    parts = {name: under(name, part) for name, part in parts.items()}
    spelling: Rules = ()
    with tolerated():
        spelling = read_rules(Path(rules)) if rules else ()
    given, lms = None, LmSources.read([], Normaliser(), order)
    with tolerated():
        given = read_lexicon(Path(lexicon)) if lexicon else None
    if inherited and (language or any(names(digraphs))):
        raise HubbubError("--init keeps its model's phones: leave out --language and --digraphs")
    own, parts["train"] = parts["train"], [*parts["train"], *taught]
    if inherited:
        g2p = _with_more_rules(inherited[0].g2p, spelling)
        inherited = replace(inherited[0], g2p=g2p), inherited[1]
    else:
        g2p = _g2p(own or taught, bool(lexicon), language, digraphs, spelling)
        g2p = replace(g2p, modifiers=edition > 1)
    written = [word for part in parts.values() for u in part for word in u.words or ()]
    g2p = g2p.heeding(given or {}, written)
    for place, part in zip(places, corpora, strict=False):
        check_transcripts(place, part, given or {}, g2p)
    if spaced := [word for word in given or () if " " in word]:
        remark(f"{lexicon}: transcripts part at spaces, so these are not used: {some(spaced)}")
    train, held = (
        [replace(u, words=u.words and g2p.words(u.words)) for u in part] for part in parts.values()
    )
    with tolerated():
        lms = LmSources.read(paths(lm or ()), g2p, order)
    words, lm_words = g2p.lexicon(given or {}), lms.words
    spoken = [word for utterance in train + held for word in utterance.words or ()]
    old = inherited[0].lexicon if inherited else {}
    others = old.keys() - set(spoken)
    # The model has its own dev's words, which would pass for known if that is dev again.
    repeated = len(others) < _FEW_OTHERS * len(old)
    listed = list(
        {word: own for word, own in old.items() if word in others or not repeated} | words
    )
    wanted = [*spoken, *lm_words]
    counts = Counter(word for utterance in train for word in utterance.words or ())
    phones = None
    if inherited:
        phones = _with_new_phones(*inherited, words, counts)
        words = inherited[0].covering(wanted, phones, lexicon if given else None)
    elif g2p.guesses:
        words = g2p.completed(words, wanted)
        words = (
            with_letter_names(words, counts) if letter_names and not (language or rules) else words
        )
    else:
        words = with_clitics(words, wanted)
    unknown = Counter({word: count for word, count in counts.items() if word not in words})
    if unknown.total() > _MOST_UNKNOWN * counts.total() and (given or not lexicon):
        complain(
            f"{lexicon or some(list(map(str, places))) or 'the teacher'} has no pronunciation for "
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
    as_written = {u.key: u for part in parts.values() for u in part}
    lacking = dict(unknown.most_common())
    return Sources(train, held, words, g2p, lms, listed, lacking, phones, as_written, repeated)


def _with_more_rules(g2p: G2p, rules: Rules) -> G2p:
    if rules and not (g2p.rules and set(rules).issuperset(g2p.rules)):
        raise HubbubError(
            "--init keeps its model's phones, so --rules can only add to those that it was trained "
            "with: leave out one of the two"
        )
    return replace(g2p, rules=rules or g2p.rules)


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
    rules: Rules,
) -> G2p:
    groups = " ".join(names(digraphs)).replace(",", " ").lower().split()
    if groups and (own_phones or language):
        raise HubbubError("--digraphs is for letters as phones: leave out --lexicon and --language")
    if rules and (groups or language):
        raise HubbubError("--rules says how letters sound: leave out --digraphs and --language")
    if language:
        language = _ACCENTS.get(language.lower(), language)
        espeak("g2p").phones("", language)
    elif not (own_phones or rules):
        remark("there is no --lexicon or --language, so each word's letters serve as its phones")
    written = Normaliser.of(" ".join(utterance.words or ()) for utterance in train)
    if written.characters:
        remark("the transcripts have no spaces, so each character is a word, and WER is CER")
    return G2p(written.upper, written.characters, language, groups, own_phones, rules=rules)
