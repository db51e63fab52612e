from .building import build as build
from .building import score as score
