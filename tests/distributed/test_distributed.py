import os
import subprocess
import sys
import sysconfig
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton import distributed
from kroton.distributed.job import share_of_cores
from kroton.errors import ConfigError
from support import python

MPIEXEC = Path(sysconfig.get_path("scripts"), "mpiexec")
RANKS, NNABLA = (Path(__file__).with_name(name) for name in ("ranks.py", "nnabla_ranks.py"))


def mpiexec(count, *arguments, choice=""):
    if not MPIEXEC.exists():
        pytest.skip("the mpich wheel is not installed")
    environment = {**os.environ, "KROTON_NUM_THREADS": "", "MPIEXEC_TIMEOUT": "200"}
    environment["KROTON_DISTRIBUTED"] = choice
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
        ("fails message joined", 1, "the data is missing"),
        ("fails exception joining", 9, "pip install mpi4py"),
        ("ends_early", 1, "rank 0 waits to pass a barrier, but rank 1 has ended"),
        ("other_shapes", 1, "other shapes"),
        ("other_models", 1, "the same model"),
        ("sums_after_the_loop", 1, 'pass remainder="split"'),
        ("survives", 0, "caught\ncaught"),
    ],
)
def test_a_failure_ends_the_job(arguments, status, message):
    done = mpiexec(2, RANKS, *arguments.split(), choice="on")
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
    assert "pip install mpi4py" in python(script, **launched, KROTON_DISTRIBUTED="on").stderr


def test_independent_trials_under_mpiexec_stay_independent():
    undecided = mpiexec(2, RANKS, "trials")
    assert undecided.returncode and "mixed" not in undecided.stdout
    for remedy in "kroton.distributed.init()", "KROTON_DISTRIBUTED=on", "KROTON_DISTRIBUTED=off":
        assert remedy in undecided.stderr
    assert mpiexec(2, RANKS, "trials", choice="off").stdout.count("right") == 2


@pytest.fixture
def launch(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    set_variables(KROTON_DISTRIBUTED="")
    return set_variables


@pytest.mark.parametrize(
    "use",
    [
        lambda w: kt.optim.SGD(1).updates(w**2, [w]),
        lambda w: kt.optim.SGD(1).apply([w], [w]),
        lambda w: kt.data.Batches(range(4), 2),
        lambda w: kt.nn.BatchNorm(2)(kt.matrix()),
        lambda w: kt.train.fit(kt.function([], w), [()], steps=1, checkpoint="runs/a"),
        lambda w: distributed.rank(),
    ],
)
def test_whatever_depends_on_the_choice_needs_one(use, launch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    launch(PMI_RANK=0, PMI_SIZE=2)
    with pytest.raises(ConfigError, match="rank 0 of 2"):
        use(kt.shared(1.0))
    assert not os.listdir()
    with distributed.alone():
        use(kt.shared(1.0))
    launch(KROTON_DISTRIBUTED="off")
    distributed.init()
    use(kt.shared(1.0))


@pytest.mark.parametrize(
    ("variables", "several"),
    [
        ({"OMPI_COMM_WORLD_RANK": 0, "OMPI_COMM_WORLD_SIZE": 2}, True),
        ({"PMIX_RANK": 0}, True),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2}, True),
        ({"PMI_RANK": 0, "PMI_SIZE": 2, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, True),
        ({"PMI_RANK": 0, "PMI_SIZE": 1}, False),
        ({"PMIX_RANK": 0, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1}, False),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8}, False),  # The script of sbatch itself.
    ],
)
def test_only_one_of_several_processes_has_to_choose(variables, several, launch):
    launch(**variables)
    with pytest.raises(ConfigError) if several else nullcontext():
        assert distributed.size() == 1


def test_a_misspelt_choice_is_refused(launch):
    launch(PMI_RANK=0, PMI_SIZE=2, KROTON_DISTRIBUTED="of")
    with pytest.raises(ConfigError, match="on or off, not 'of'"):
        distributed.init()


@pytest.mark.parametrize("choice", ["", "on"])
def test_importing_changes_nothing_in_the_process(choice):
    script = """
        import os, signal, sys, threading

        def facts():
            hooks = sys.exit, sys.excepthook, threading.excepthook, sys.unraisablehook
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            return hooks, handlers, dict(os.environ), threading.enumerate()

        before = facts()
        import kroton, kroton.data, kroton.distributed, kroton.io, kroton.train
        assert facts() == before and "mpi4py" not in sys.modules
    """
    done = python(script, PMI_RANK=1, PMI_SIZE=2, KROTON_DISTRIBUTED=choice)
    assert done.returncode == 0, done.stderr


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
