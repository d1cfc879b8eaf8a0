import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tensormill as tvm
from tensormill.runtime import load_param_dict, save_param_dict

DTYPES = st.sampled_from(["float32", "float16", "float64", "int8", "uint64", "bool"])
ARRAYS = hnp.arrays(DTYPES, hnp.array_shapes(min_dims=0, min_side=0, max_side=3))


def written_by_tvm():
    """One int16 matrix and one vector of booleans, field by field."""
    content = struct.pack("<QQQ", 0xF7E58D4F05049CB7, 0, 2)
    content += struct.pack("<Q1sQ2sQ", 1, b"m", 2, b"on", 2)
    header = struct.pack("<QQii", 0xDD5E40F096B4A13F, 0, 1, 0)
    content += header + struct.pack("<iBBHqqq2h", 2, 0, 16, 1, 1, 2, 4, -7, 300)
    return content + header + struct.pack("<iBBHqq2B", 1, 1, 1, 1, 2, 2, 1, 0)


@settings(max_examples=30)
@given(st.dictionaries(st.text("a.é\0", max_size=4), ARRAYS, max_size=3))
def test_what_is_saved_is_loaded(params):
    loaded = load_param_dict(save_param_dict({name: x.T for name, x in params.items()}))
    assert list(loaded) == list(params)
    for name, array in params.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array.T, strict=True)


def test_tvms_own_files_load():
    loaded = {name: x.numpy() for name, x in load_param_dict(written_by_tvm()).items()}
    np.testing.assert_array_equal(loaded["m"], np.int16([[-7, 300]]), strict=True)
    np.testing.assert_array_equal(loaded["on"], [True, False], strict=True)


def test_any_damage_to_ours_is_found():
    content = save_param_dict({"w": np.arange(3, dtype="float32")})
    for at in range(len(content)):
        changed = bytearray(content)
        changed[at] ^= 0x10
        for damaged in (content[:at], changed):
            with pytest.raises(tvm.error.FileError):
                load_param_dict(damaged)


def test_damage_to_tvms_format_is_no_crash():
    content, refusals = written_by_tvm(), 0
    for at in range(len(content)):
        with pytest.raises(tvm.error.FileError):
            load_param_dict(content[:at])
        for byte in (b"\x7f", b"\xff"):
            try:
                load_param_dict(content[:at] + byte + content[at + 1 :])
            except tvm.error.FileError:
                refusals += 1
    assert refusals > len(content)  # it has no checksum, so a changed value goes unseen
