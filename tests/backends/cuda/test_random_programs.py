import pytest

from random_programs import check_program


@pytest.mark.parametrize("first", range(200, 230, 5))
def test_random_programs_agree_with_eager_numpy(first, gpu, tmp_path):
    judged = [check_program(seed, tmp_path, gpu) for seed in range(first, first + 5)]
    assert sum(judged) >= 4
