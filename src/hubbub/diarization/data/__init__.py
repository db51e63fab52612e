"""Where examples come from: simulation, recordings with references, and ready-made streams."""
