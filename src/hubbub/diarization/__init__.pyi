from .funasr.exporting import export as export
from .pipeline.diarizer import Diarizer as Diarizer
from .pipeline.plotting import plot as plot
from .pipeline.running import Timeline as Timeline
from .pipeline.running import diarize as diarize
from .pipeline.tuning import tune as tune
from .recipe import train as train
from .simulating import simulate as simulate
