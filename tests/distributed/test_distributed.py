import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton import distributed
from kroton.distributed.job import share_of_cores
from support import python

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
RANKS, NNABLA = (Path(__file__).with_name(name) for name in ("ranks.py", "nnabla_ranks.py"))


def mpiexec(count, *arguments):
    if not MPIEXEC.exists():
        pytest.skip("the mpich wheel is not installed")
    environment = {**os.environ, "KROTON_NUM_THREADS": "", "MPIEXEC_TIMEOUT": "200"}
    command = [MPIEXEC, "-n", str(count), sys.executable, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "TIMED OUT" not in done.stdout + done.stderr
    return done


@pytest.mark.parametrize("count", [2, 4])
def test_several_ranks_train_as_one_process_does(count):
    done = mpiexec(count, RANKS, "everything")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fails exception joined", 1, "ZeroDivisionError"),
        ("fails exit joined", 3, "rank 1 failed"),
        ("fails kill joined", 9, "Killed"),
        ("fails exception early", 9, "ZeroDivisionError"),
        ("fails message early", 9, "the data is missing"),
        ("ends_early", 1, "rank 0 waits to pass a barrier, but rank 1 has ended"),
        ("other_shapes", 1, "other shapes"),
        ("other_models", 1, "the same model"),
        ("survives", 0, "caught\ncaught"),
    ],
)
def test_a_failure_ends_the_job(arguments, status, message):
    done = mpiexec(2, RANKS, *arguments.split())
    assert message in done.stderr + done.stdout
    assert done.returncode == status


def test_nnabla_communicator():
    done = mpiexec(3, "-m", "kroton", "run", NNABLA)
    assert done.returncode == 0, done.stderr
    done = mpiexec(2, "-m", "kroton", "run", NNABLA, "fail")
    assert done.returncode and "rank 1 gives up" in done.stderr


def test_one_process_needs_no_mpi_and_several_say_that_they_do():
    script = """
        import sys
        sys.modules["mpi4py"] = None
        from kroton import distributed
        print(distributed.gather(distributed.rank()))
    """
    launched = {"PMI_RANK": 1, "PMI_SIZE": 2}
    assert python(script, **launched, KROTON_DISTRIBUTED="off").stdout == "[0]\n"
    assert "pip install mpi4py" in python(script, **launched).stderr


def test_one_process_gets_the_plain_graph():
    x, w = kt.vector(), kt.shared(np.float32(2))
    assert distributed.mean({"x": x}, x.shape[0]) == {"x": x} and distributed.sum(x) is x
    grads = distributed.grad((w * x).sum(), [w], x.shape[0])
    assert kt.pprint(grads[0]) == kt.pprint(kt.grad((w * x).sum(), w))


EIGHT = set(range(8))


@pytest.mark.parametrize(
    ("masks", "quota", "expected"),
    [
        ([EIGHT] * 3, 8, 2),
        ([EIGHT] * 9, 8, 1),
        ([EIGHT] * 2, 4, 2),
        ([{0, 1, 2}, {3, 4, 5}], 3, 3),
        ([{0, 1, 2, 3}, {0, 1, 2, 3}, {4, 5, 6, 7}, {4, 5, 6, 7}], 4, 2),
    ],
)
def test_ranks_share_the_cores_of_their_machine(masks, quota, expected):
    assert share_of_cores(masks[0], masks, quota) == expected
