import numpy as np
from scipy.linalg import solve_toeplitz
from scipy.signal import lfilter

_ORDER = 10


def room_tone(clip, rate, seconds, rng):
    """Noise with the spectral envelope and the level of a clip's quietest tenth of a second.

    So short a sample's own spectrum is too jagged: it would sound like a hum that the room lacks.
    """
    size = rate // 10
    parts = clip[: len(clip) // size * size].reshape(-1, size).astype(float)
    quietest = parts[parts.std(axis=1).argmin()]
    centred = quietest - quietest.mean()
    lags = np.correlate(centred, centred, "full")[size - 1 :][: _ORDER + 1]
    lags[0] += 1e-6
    predictor = solve_toeplitz(lags[:-1], lags[1:])
    noise = lfilter([1], [1, *-predictor], rng.standard_normal(int(seconds * rate)))
    return np.rint(quietest.mean() + noise * centred.std() / noise.std()).astype(np.int16)
