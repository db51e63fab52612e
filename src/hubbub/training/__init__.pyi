from .modules import train_module as train_module
