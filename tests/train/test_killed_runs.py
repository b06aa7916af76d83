"""A run that is killed resumes to the bits of one left alone. This file is also that run."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import kroton as kt
from kroton import distributed, io
from kroton.train import CSVLog, EarlyStopping, evaluate, fit
from resumable import build

KILLS = int(os.environ.get("KROTON_TEST_KILLS", 4))
STRETCH = 20  # A doomed run takes at most so many steps, however late its killer is.
STEPS = (KILLS + 2) * STRETCH


def train(folder, fate):
    distributed.init()
    run, taken = build(seed=distributed.rank()), 0
    ballast = kt.shared(np.arange(100_000.0))  # So that much of the time goes into saving.
    x, y = kt.matrix("x"), kt.vector("y")
    errors = kt.function([x, y], abs(run["model"].eval()(x)[:, 0] - y))

    def step(*batch):
        nonlocal taken
        taken += 1
        if fate == "killed":
            print(flush=True)
            if taken == STRETCH:
                sys.stdin.read()
        if fate == "failing" and taken == STRETCH and distributed.rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return run["step"](*batch)

    def die_before_renaming(event, arguments):
        if event == "os.rename" and taken == 3 and Path(arguments[1]).suffix == ".safetensors":
            os.kill(os.getpid(), signal.SIGKILL)

    if fate == "saving":
        sys.addaudithook(die_before_renaming)
    state = {"model": run["model"], "update": run["step"], "ballast": ballast}
    fit(
        step,
        run["data"],
        steps=STEPS,
        validate=lambda: evaluate(errors, run["data"]),
        stop=EarlyStopping(patience=STEPS, restore=run["model"]),
        logs=[CSVLog(folder / "log.csv")],
        checkpoint=folder / "run.safetensors",
        save_every=1,
        state=state,
        progress=False,
    )
    io.save(folder / f"final{distributed.rank()}.safetensors", **state)


def command(folder, fate="finishing"):
    return [sys.executable, __file__, folder, fate]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.posix
def test_killed_at_random_moments_and_while_saving(tmp_path):
    alone, killed, chance = tmp_path / "alone", tmp_path / "killed", random.Random(0)
    subprocess.run(command(alone), check=True, timeout=300)
    assert subprocess.run(command(killed, "saving"), timeout=300).returncode == -signal.SIGKILL
    assert list(killed.glob(".*.safetensors"))
    for _ in range(KILLS):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command(killed, "killed"), **pipes) as child:
            for _ in range(chance.randrange(1, STRETCH // 2)):
                child.stdout.readline()
            time.sleep(chance.uniform(0, 0.005))
            child.kill()
            assert child.wait() == -signal.SIGKILL
    subprocess.run(command(killed), check=True, timeout=300)
    assert len(files(alone)) == 3 and files(killed) == files(alone)


def test_each_rank_resumes_with_its_own_dropout_and_statistics(tmp_path):
    pytest.importorskip("mpi4py")
    beside_python = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not (mpiexec := beside_python or shutil.which("mpiexec")):
        pytest.skip("needs mpiexec")

    def job(*arguments):
        return subprocess.run([mpiexec, "-n", "2", *command(*arguments)], timeout=300).returncode

    assert job(tmp_path / "alone") == 0
    assert job(tmp_path / "killed", "failing") != 0
    assert job(tmp_path / "killed") == 0
    alone = files(tmp_path / "alone")
    assert files(tmp_path / "killed") == alone
    assert alone["final0.safetensors"] != alone["final1.safetensors"]


if __name__ == "__main__":
    train(Path(sys.argv[1]), sys.argv[2])
