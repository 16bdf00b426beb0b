import numpy as np

from stream.jit.decorators import jit_no_alloc
from stream.jit.records import clear_row, copy_common_columns


@jit_no_alloc
def copy_first_and_clear_second(targets, sources):
    copy_common_columns(targets[0], sources[0])
    clear_row(targets[1])


def test_common_scalar_columns_are_copied_by_name_and_converted():
    sources = np.array(
        [(True, -5, 7, 9, (3, 4))],
        [("flag", "?"), ("wide", "i4"), ("narrow", "i8"), ("unused", "i8"), ("pair", "i4", 2)],
    )
    targets = np.ones(
        3, [("narrow", "u2"), ("own", "u1"), ("wide", "i8"), ("flag", "?"), ("pair", "i4", 2)]
    )
    targets["flag"][0] = False
    copy_first_and_clear_second(targets, sources)
    assert targets[["narrow", "own", "wide", "flag"]].tolist() == [
        (7, 1, -5, True),
        (0, 0, 0, False),
        (1, 1, 1, True),
    ]
    assert targets["pair"].tolist() == [[1, 1], [0, 0], [1, 1]]
