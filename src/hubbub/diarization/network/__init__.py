"""SOND's layers. Attributes have FunASR's names, so a state dict is the same in both."""
