"""Arrays that touch a page that may be neither read nor written."""

import ctypes
import mmap

import numpy as np

from fuzz.fuzzer import Wrong

_PAGE = mmap.PAGESIZE
_FILLER = 0xA5
_PROT_NONE = 0
_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Guarded:
    """A copy of an array between two such pages. Its end touches one, or else its start does."""

    def __init__(self, array: np.ndarray, at_end: bool) -> None:
        room = -(-array.nbytes // _PAGE) * _PAGE or _PAGE
        pages = np.frombuffer(mmap.mmap(-1, room + 2 * _PAGE), np.uint8)
        for offset in (0, _PAGE + room):
            if _mprotect(pages.ctypes.data + offset, _PAGE, _PROT_NONE):
                raise OSError(ctypes.get_errno(), "cannot make a guard page")
        inside = pages[_PAGE:-_PAGE]
        start = room - array.nbytes if at_end else 0
        self._spare = inside[:start] if at_end else inside[array.nbytes :]
        self._spare[:] = _FILLER
        self.array = np.ndarray(array.shape, array.dtype, pages, _PAGE + start)
        self.array[...] = array

    def result(self) -> np.ndarray:
        if (self._spare != _FILLER).any():
            raise Wrong("a store beside a buffer")
        return self.array.copy()
