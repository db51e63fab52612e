"""HTK feature files, by the HTK Book."""

import struct

import numpy as np


def htk_bytes(rows, order=">", compressed=False, checksum=False):
    kind, (frames, width) = 9 | 0x400 * compressed | 0x1000 * checksum, rows.shape
    body = rows.astype(f"{order}f4").tobytes()
    if compressed:
        low, high = rows.min(0) - 1e-3, rows.max(0)
        scale, offset = 2 * 32767 / (high - low), (high + low) * 32767 / (high - low)
        body = np.concatenate([scale, offset]).astype(f"{order}f4").tobytes()
        body += np.rint(rows * scale - offset).astype(f"{order}i2").tobytes()
    sizes = frames + 4 * compressed, 100_000, width * (2 if compressed else 4)
    return struct.pack(f"{order}iihH", *sizes, kind) + body + b"\1\2" * checksum
