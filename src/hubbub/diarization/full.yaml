# The network of FunASR's AliMeeting checkpoint, with stages as long as its CALLHOME recipe's.
workers: 1  # on a CPU, since each needs many gigabytes
precision: auto
features: {bins: 80, dither: 0}
network:
  slots: 16
  at_once: 4
  unit_vectors: false
  normalisation: {over: none}
  encoder:
    units: [3, 4, 6, 3]
    channels: [32, 64, 128, 256]
    rows: pooled
    pooled: 256
    window: 20
    embedding: 256
    unused: 256
  speaker_encoder: {layers: 3, width: 256}
  scorer: {blocks: 4, heads: 4, inner: 1024}
  post_net: {layers: 6, taps: 31, dense_layers: 1, width: 512, inner: 512}
objective: {smoothing: 0.1, distinct_speakers: 1.0, scores: 0.0}
data: {chunk_seconds: 16, shift_seconds: 4}
simulation: {speeds: [0.9, 1.0, 1.1], profile_clips: [2, 10], absent: 4}
profiles: {disturb: 0.4, split: 0.05, merge: 0.2}
optimiser: {kind: adam, betas: [0.9, 0.998], weight_decay: 0}
speakers:
  {epochs: 100, batches: 2000, batch_size: 64, rate: 1.0e-3, warmup: 5000, seconds: 3, margin: 0.25}
frozen: {epochs: 100, batches: 2000, batch_size: 8, rate: 4.4e-4, warmup: 10000, decay: root}
joint: {epochs: 150, batches: 2000, batch_size: 8, rate: 1.0e-4, warmup: 0, decay: none}
tuning: {epochs: 15, batches: 200, batch_size: 8, rate: 1.0e-5, warmup: 0, decay: none}
selection: {keep: 5}
