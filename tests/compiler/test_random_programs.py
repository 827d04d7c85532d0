import pytest

from random_programs import check_program


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_random_programs_agree_with_eager_numpy(first, tmp_path):
    judged = [check_program(seed, tmp_path) for seed in range(first, first + 10)]
    assert sum(judged) >= 9


@pytest.mark.parametrize("seed", [1465, 10115, 10369])
def test_programs_that_once_failed(seed, tmp_path):
    assert check_program(seed, tmp_path)
