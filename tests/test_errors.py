"""Errors keep their fields through pickling and renumbering, and a user's text is never taken for one."""

import pickle

import pytest

from gpuclust.errors import CellError, Message, Parameter, ParameterError, rows_numbered, worded


def test_a_cell_is_worded_by_what_is_known_of_its_place():
    assert str(CellError(3, "y", "holds -1", "Drop it.")) == "X holds -1 at row 3, column 'y'. Drop it."
    assert str(CellError(3, None, "is all zero", array="Y")) == "Row 3 of Y is all zero."
    assert str(CellError(None, 2, "is constant")) == "Column 2 of X is constant."


def test_offsets_add_up_and_leave_a_column_named_like_a_row_alone():
    with pytest.raises(CellError) as caught, rows_numbered(range(100, 200)), rows_numbered([5, 7]):
        raise CellError(1, "row 50", "holds 'row 1'")
    assert str(caught.value) == "X holds 'row 1' at row 107, column 'row 50'."


def test_errors_keep_their_fields_in_another_process():
    cell = CellError(3, "y", "holds -1", Message("Change {metric}."), array="Y")
    assert vars(pickle.loads(pickle.dumps(cell))) == vars(cell)
    error = ParameterError("eps", "{eps} of {given!r} suits no {how}.", given="{eps}", how=Parameter("p", 1))
    back = pickle.loads(pickle.dumps(error))
    assert back.name == "eps"
    assert str(back) == "eps of '{eps}' suits no p=1."
    assert worded(back.args[0], lambda mention: f"--{mention.name}") == "--eps of '{eps}' suits no --p."
