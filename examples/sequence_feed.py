"""Your own frame-level module on the feed: sequence_feed.py FINAL.MDL FEATS ALIGNMENTS LATTICES."""

import sys

import torch
from torch import nn

from hubbub.asr import SequenceLoss, feed_module
from hubbub.formats import read_kaldi

transitions, feats, alignments, lattices = sys.argv[1:]
criterion = SequenceLoss(transitions, "smbr", silence_phones=[1])
references = dict(read_kaldi(alignments, "alignment"))
denominator = dict(read_kaldi(lattices, "lattice"))
utterances = [
    (rows - rows.mean(0), denominator[key], references[key]) for key, rows in read_kaldi(feats)
]

torch.manual_seed(0)  # a real run would load a model trained with cross-entropy
width = utterances[0][0].shape[1]
model = nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, criterion.pdfs))
history = feed_module(
    model,
    criterion,
    utterances,
    optimiser=lambda parameters: torch.optim.Adam(parameters, 0.01),
    passes=4,
    settings={"minibatch": 128, "buffer": 512},
    workers=2,
)
for metrics in history:
    print("expected accuracy", metrics["accuracy"])
