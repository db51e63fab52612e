import numpy as np
from scipy.signal import fftconvolve


def room_tone(clip, rate, seconds, rng):
    """Noise with the spectrum and the level of a clip's quietest tenth of a second."""
    size = rate // 10
    parts = clip[: len(clip) // size * size].reshape(-1, size).astype(float)
    quietest = parts[parts.std(axis=1).argmin()]
    shape = (quietest - quietest.mean()) * np.hanning(size)
    noise = fftconvolve(rng.standard_normal(int(seconds * rate) + size - 1), shape, "valid")
    scale = quietest.std() / max(np.linalg.norm(shape), 1e-9)
    return np.rint(quietest.mean() + scale * noise).astype(np.int16)
