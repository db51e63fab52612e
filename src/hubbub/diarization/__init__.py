"""Who spoke when: in any recording, and better with a SOND that you have trained."""

import lazy_loader

# The public names are listed in the stub beside this file, and imported on first use.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
