# A first model in a third of the default time: hubbub asr train CORPUS --config examples/quick.yaml
network: {layers: 3, width: 192}
ce: {epochs: 4, realignments: 1}
sequence: {passes: 3}
