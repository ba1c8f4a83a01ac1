"""Small systems of equations."""

import numpy as np
import pytest
from rows import check, run, sample

import pxl

SYSTEMS = """
    np.linalg.solve(a, b)
    np.linalg.solve(a, a[:, :2] + 1)
    np.linalg.inv(a)
    np.linalg.det(a)
"""


@pytest.mark.parametrize(("dtype", "n"), [("f4", 3), ("f8", 7), ("c16", 2), ("i4", 1)])
def test_systems_are_solved_whatever_the_order_of_their_rows(one_rt, dtype, n):
    a = sample(dtype, 19, n, n) + 200 * np.eye(n, dtype=dtype)
    a[:, -1, 0] *= n == 1  # a zero that can land on the diagonal
    a = np.array([np.roll(matrix, k, axis=0) for k, matrix in enumerate(a)])
    check(one_rt, SYSTEMS, a=a, b=sample(dtype, 19, n))


def test_a_singular_matrix_fails_its_task_and_has_no_determinant(rt):
    a = np.array([[[0, 1], [1, 0]], [[1, 2], [2, 4]], [[0, 0], [0, 1]]], "f4")
    with pytest.raises(pxl.TaskError, match="LinAlgError: the matrix is singular") as caught:
        run(rt, "(n,n)->(n)", "return np.linalg.solve(x, x[0])", a)
    assert caught.value.kernel_errors.tasks.tolist() == [1, 2]
    assert run(rt, "(n,n)->()", "return np.linalg.det(x)", a).tolist() == [-1, 0, 0]
