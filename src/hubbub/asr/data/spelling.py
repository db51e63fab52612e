"""What a corpus's words sound like to training, and what in their spelling is worth a look."""

from collections import Counter

from hubbub.asr.data.corpus import Sources
from hubbub.base.problems import remark
from hubbub.base.text import some
from hubbub.base.words import is_tag
from hubbub.hmm.graphemes import letters_of, without_naming

_RARE, _RARE_SHARE = 5, 1e-3


def phone_counts(sources: Sources) -> dict[str, int]:
    """In the training transcripts, the commonest first."""
    found = Counter[str]()
    for word, count in Counter(word for u in sources.train for word in u.words or ()).items():
        for phone in without_naming(next(iter(sources.lexicon.get(word, [()])))):
            found[phone] += count
    return dict(found.most_common())


def remark_on_words(sources: Sources) -> None:
    first, g2p = dict[str, str](), sources.g2p
    for utterance in sources.train:
        for word in utterance.words or ():
            first.setdefault(word, utterance.where)

    def listed(words: list[str]) -> str:
        return some([f"{word[:40]} ({first[word]})" for word in words], 10)

    if sources.unknown:
        remark(
            f"{len(sources.unknown)} words have no pronunciation and train as the unknown word: "
            f"{listed(list(sources.unknown))}: add them to a --lexicon, or give --language"
        )
    if g2p.language or (g2p.own_phones and not g2p.rules):
        return
    known = [word for word in first if word not in sources.unknown and not is_tag(word)]
    if numbers := [word for word in known if word[0].isdecimal()]:
        remark(f"digits say little of how they sound: write out {listed(numbers)}")
    given = set(sources.listed)
    spelt = [word for word in known if not word[0].isdecimal() and word not in given]
    ignored = tuple((letters, ()) for letters, _ in g2p.rules)
    examples = {own: word for word in spelt[::-1] for own in letters_of(word, rules=ignored)}
    if g2p.rules and examples:
        told = some([f"'{own}' in {listed([word])}" for own, word in examples.items()], 10)
        remark(f"no rule covers these letters, so each is a sound by itself: {told}")
    counts = phone_counts(sources)
    most = min(_RARE, _RARE_SHARE * sum(counts.values()))
    examples = {own: word for word in spelt[::-1] for own in next(iter(sources.lexicon[word]))}
    if not g2p.characters and (rare := [own for own in examples if counts.get(own, most) < most]):
        told = some([f"'{own}' in {listed([examples[own]])}" for own in sorted(rare)], 10)
        remark(f"some letters are too rare to learn: {told}: correct them, or map them in --rules")
