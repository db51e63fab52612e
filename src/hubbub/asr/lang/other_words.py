"""Graphs of other language models than a recognizer was trained with, cached by their content."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hubbub import __version__
from hubbub.asr.lang import dictionary as dictionaries
from hubbub.asr.lang.dictionary import Dictionary
from hubbub.asr.lang.graphs import FIRST_PASS_NGRAMS, Language
from hubbub.asr.lang.word_graph import WordGraph
from hubbub.base.errors import HubbubError
from hubbub.base.files import StrPath, cache_folder
from hubbub.base.fingerprint import digest, whole
from hubbub.base.progress import log
from hubbub.formats.ngrams import NgramModel
from hubbub.hmm.system import HmmSystem
from hubbub.lm.sources import LmSources

_ORDER, _CACHE_BYTES = 3, 4 << 30
_WORTH_CACHING = 5000  # n-grams
_UNSEEN, _MOST_LETTERS = 0.01, 64


def graph_of(
    lms: Sequence[Path], lexicon: StrPath | None, folder: Path, system: HmmSystem
) -> WordGraph:
    """The graph of texts and ARPA models, mixed equally, for the model in ``folder``."""
    files, cached = [*lms, folder / dictionaries.FILE, *([Path(lexicon)] if lexicon else [])], None
    if all(file.is_file() for file in files):
        hmms = [array.tobytes() for array in system.to_arrays().values()]
        key = digest([__version__, FIRST_PASS_NGRAMS, len(lms), *map(whole, files), *hmms], 32)
        with suppress(HubbubError, OSError):  # what is missing or damaged is made again
            graph = WordGraph.load(cached := cache_folder() / "graphs" / f"{key}.safetensors")
            with suppress(OSError):
                cached.touch()
            return graph
    dictionary = Dictionary.load(folder).heeding(lexicon)
    model, _ = LmSources.read(lms, dictionary.g2p, _ORDER).model(_ORDER)
    # A model that came without words stays able to spell, if its alphabet is small enough.
    freely = not dictionary.lexicon and len(system.phones.bases) <= _MOST_LETTERS
    graph = language_of(model, dictionary, lexicon, system).decoding_graph(
        system, model, dictionary, _UNSEEN * freely, freely=freely
    )
    if cached and model.size > _WORTH_CACHING:
        _keep(graph, cached)
    return graph


def language_of(
    model: NgramModel, dictionary: Dictionary, lexicon: StrPath | None, system: HmmSystem
) -> Language:
    return Language(
        dictionary.covering(model.words, system.phones, lexicon), system.phones, Counter()
    )


def _keep(graph: WordGraph, path: Path) -> None:
    """Store the graph, and remove those that were used longest ago and no longer fit."""
    try:
        graph.save(path)
        files = sorted(path.parent.glob("*.safetensors"), key=lambda p: -p.stat().st_mtime)
        total = 0
        for file in files:
            if (total := total + file.stat().st_size) > _CACHE_BYTES and file != path:
                file.unlink()
    except OSError as error:
        log.warning("the graph is not cached (%s): set HUBBUB_CACHE to a folder", error)
