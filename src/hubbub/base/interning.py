"""Numbers for strings by the million. A dict's scattered objects would miss the cache each time."""

import numpy as np

from hubbub.base.arrays import Array
from hubbub.base.kernel import grown, kernel

_BATCH = 256


class Interner:
    """Strings are numbered as they first come. None may hold a NUL."""

    def __init__(self) -> None:
        self._count, self._slots = 0, np.zeros(0, np.int32)
        self._arena, self._starts = np.zeros(0, np.uint8), np.zeros(1, np.int64)

    def numbers(self, names: list[str]) -> Array:
        data = np.frombuffer(bytearray("\0".join([*names, ""]).encode()), np.uint8)
        used, most = int(self._starts[self._count]), self._count + len(names)
        self._arena = grown(self._arena, used + len(data))
        self._starts = grown(self._starts, most + 1)
        if 2 * most > len(self._slots):
            known, count = self._arena[:used].copy(), self._count
            self._slots, self._count = np.full(2 << most.bit_length(), -1, np.int32), 0
            self._add(known, count)
        return self._add(data, len(names))

    def _add(self, data: Array, size: int) -> Array:
        found = np.empty(size, np.int32)
        self._count = _intern(data, self._slots, self._arena, self._starts, self._count, found)
        return found


@kernel
def _intern(
    data: Array, slots: Array, arena: Array, starts: Array, count: int, found: Array
) -> int:
    end, mask = 0, len(slots) - 1
    ends, homes = np.zeros(_BATCH + 1, np.int64), np.empty(_BATCH, np.int64)
    for done in range(0, len(found), _BATCH):
        size, ends[0] = min(_BATCH, len(found) - done), end
        for index in range(size):
            code = 0
            while data[end]:
                code, end = (code ^ data[end]) * 0x100000001B3 + 1, end + 1
            end += 1
            ends[index + 1], homes[index] = end, (code * 0x2545F4914F6CDD1D >> 32) & mask
        for index in range(size):  # only fills the cache: with no branch, the misses overlap
            found[done + index] = arena[starts[max(slots[homes[index]], 0)]]
        for index in range(size):
            first, last, slot = ends[index], ends[index + 1], homes[index]
            while slots[slot] >= 0:
                at, shift = first, starts[slots[slot]] - first
                while at < last and arena[at + shift] == data[at]:
                    at += 1
                if at == last:
                    break
                slot = (slot + 1) & mask
            if slots[slot] < 0:
                for at in range(first, last):
                    arena[starts[count] + at - first] = data[at]
                slots[slot], starts[count + 1] = count, starts[count] + last - first
                count += 1
            found[done + index] = slots[slot]
    return count
