from .prediction import Predictions as Predictions
from .prediction import predict as predict
from .prediction import write_predictions as write_predictions
from .recipe import train as train
