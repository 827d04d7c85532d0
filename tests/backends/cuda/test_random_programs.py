import pytest

from minigluon import np

from random_programs import check_program
from support import block_of


@pytest.mark.parametrize("first", range(200, 220, 5))
def test_random_programs_agree_with_eager_numpy(first, gpu, tmp_path):
    judged = [check_program(seed, tmp_path, gpu) for seed in range(first, first + 5)]
    assert sum(judged) >= 4


def test_a_draw_before_a_size_that_comes_from_the_data(gpu):
    block = block_of(lambda self, x: x[x + np.random.uniform(size=x.shape) > 1].sum())
    block.hybridize()
    assert block(np.array([-1, 2, 3], device=gpu)).item() == 5
