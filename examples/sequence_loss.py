"""sMBR as a loss on a recurrent model: sequence_loss.py FINAL.MDL FEATS ALIGNMENTS LATTICES."""

import sys

import torch
from torch import nn

from hubbub.asr import SequenceLoss
from hubbub.formats import read_kaldi

transitions, feats, alignments, lattices = sys.argv[1:]
criterion = SequenceLoss(transitions, "smbr", silence_phones=[1])
features = {key: torch.tensor(rows - rows.mean(0)) for key, rows in read_kaldi(feats)}
references = dict(read_kaldi(alignments, "alignment"))
denominator = dict(read_kaldi(lattices, "lattice"))

torch.manual_seed(0)  # a real run would load a model trained with cross-entropy
gru = nn.GRU(next(iter(features.values())).shape[1], 32)
output = nn.Linear(32, criterion.pdfs)
optimiser = torch.optim.Adam([*gru.parameters(), *output.parameters()], 0.01)
for _ in range(4):
    wrong = 0.0
    for key, rows in features.items():
        loss = criterion(output(gru(rows)[0]), denominator[key], references[key])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        wrong += loss.item()
    print("expected accuracy", 1 - wrong / sum(map(len, features.values())))
