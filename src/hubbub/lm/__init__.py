"""N-gram language models: build them from texts, and score them."""

import lazy_loader

# The public names are listed in the stub beside this file, and imported on first use.
__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
