import time
from concurrent.futures.process import BrokenProcessPool

import pytest

from detlab.study.workers import fresh_processes, killed_on_error


def test_an_error_ends_long_work_and_is_not_held_back_by_it():
    with pytest.raises(KeyError), killed_on_error(fresh_processes(1, 1)) as pool:
        work = pool.submit(time.sleep, 60)
        raise KeyError
    assert isinstance(work.exception(), BrokenProcessPool)
