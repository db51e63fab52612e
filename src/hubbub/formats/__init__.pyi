from .kaldi.kinds import read_kaldi as read_kaldi
from .kaldi.kinds import write_kaldi as write_kaldi
from .nerv import read_nerv as read_nerv
from .pipes import allowing_pipes as allowing_pipes
