"""A CTC model of transformers, made into one of our model folders and kept in the cache."""

from pathlib import Path

import numpy as np

from hubbub import __version__
from hubbub.asr.decoding.stored import DecodeOptions, save_model
from hubbub.asr.lang.alphabets import any_words
from hubbub.asr.models.acoustic import AcousticModel
from hubbub.asr.models.pretrained import USUAL_FRAMES, Pretrained, depth_of
from hubbub.base.errors import HubbubError
from hubbub.base.files import cache_folder
from hubbub.base.fingerprint import digest
from hubbub.base.progress import log
from hubbub.features.transform import InputTransform
from hubbub.hmm.system import HmmSystem

_OPTIONS = DecodeOptions(lm_weight=0.7, word_penalty=0.0, beam=16.0, max_active=7000)


def ctc_model(name: str) -> Pretrained:
    if not (pretrained := Pretrained.described(name)).ctc:
        raise HubbubError(
            f"{name} has no CTC layer, so it is an encoder and no recognizer: train one on it "
            f"with 'hubbub asr train CORPUS --encoder {name}'"
        )
    return pretrained


def converted(name: str) -> Path:
    pretrained = ctc_model(name)
    from hubbub.asr.models.assembly import Alphabet, Assembly

    alphabet = Alphabet.of(name)
    key = digest([__version__, pretrained.fingerprint, alphabet.phones.bases, alphabet.rows], 32)
    if (folder := cache_folder() / "models" / key).exists():
        return folder
    log.info("preparing %s, once, in %s", name, folder)
    assembly = Assembly(pretrained, [depth_of(pretrained.architecture)])
    system, front_end = HmmSystem.for_ctc(alphabet.phones), assembly.front_end()
    model = AcousticModel(
        front_end, InputTransform.identity(front_end.width), system,
        assembly.network(system.pdfs, 0, 0, 0, alphabet).trained(),
        np.zeros(system.pdfs, np.float32), USUAL_FRAMES,
    )  # fmt: skip
    dictionary, graph = any_words(system, alphabet.upper)
    try:
        save_model(folder, model, graph, _OPTIONS, dictionary)
    except OSError as error:
        raise HubbubError(
            f"{name} cannot be kept ({error}): set HUBBUB_CACHE to a folder"
        ) from None
    return folder
