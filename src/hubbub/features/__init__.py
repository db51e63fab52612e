"""Kaldi-compatible features, and their global transform."""

import lazy_loader

# The public names are listed in the stub beside this file, and imported on first use.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
