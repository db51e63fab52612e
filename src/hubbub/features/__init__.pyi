from .extraction import extract as extract
from .standardising import global_transform as global_transform
