"""A real scheduler and real workers, on loopback."""

import json
import os
import socket
import sys
import threading
from dataclasses import dataclass

import numpy as np
import psutil
import pytest
from support.measuring import calling, inputs_for, is_gone, product, wait_until

import tensormill as tm
from tensormill import meta_schedule as ms
from tensormill.base.errors import InvalidTypeError, UnsupportedError
from tensormill.base.host import usable_cores
from tensormill.meta_schedule.builder import BuilderInput
from tensormill.meta_schedule.cluster import (
    Cluster,
    ClusterBuilder,
    ClusterError,
    ClusterRunner,
    duties,
    on_cluster,
)
from tensormill.meta_schedule.cluster.matching import Offer, Wanted, choose_kind
from tensormill.meta_schedule.runner import KernelCall
from tensormill.target import Target

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@dataclass
class Running:
    client: object
    workers: list  # as they were started: each is a nanny, or the worker itself


@pytest.fixture
def running(tmp_path):
    distributed = pytest.importorskip("distributed")
    file, started = tmp_path / "scheduler.json", []

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK, "--scheduler-file", file]
        with open(tmp_path / f"{len(started)}.log", "w") as log:
            environment = {**os.environ, "TMPDIR": str(tmp_path)}
            started.append(psutil.Popen(command, env=environment, stderr=log, cwd=tmp_path))
        return started[-1]

    try:
        start("scheduler", "--port", "0")
        workers = [start("worker", "--nthreads", "2", *own) for own in (["--no-nanny"], [])]
        wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
            yield Running(client, workers)
    finally:
        for process in reversed(started):
            kill_with_children(process)
            process.wait()


def kill_with_children(process):
    if not is_gone(process):
        for each in [process, *process.children(recursive=True)]:
            if not is_gone(each):
                each.kill()


@pytest.mark.programs
def test_tuning_outlives_one_worker_and_reports_the_loss_of_all(running, tmp_path):
    victim, survivor = running.workers
    func, target, orphans = product(), Target("llvm"), []

    def space(sch):
        i, j, k = sch.get_loops(sch.get_block("C"))
        outer, inner = sch.split(j, sch.sample_perfect_tile(j, 2))
        sch.reorder(outer, *sch.split(i, sch.sample_perfect_tile(i, 2)), k, inner)
        sch.vectorize(inner)

    victim_id, sign = victim.pid, tmp_path / "building"

    def hold_up_the_victim(mod, target, params):
        if victim_id in [each.pid for each in psutil.Process().parents()]:
            sign.touch()
            threading.Event().wait()
        return tm.build(mod, target=target)

    def kill_the_victim():
        wait_until(sign.exists)
        orphans.extend(victim.children(recursive=True))
        victim.kill()

    cluster = Cluster(running.client, patience=0.5)
    builder, runner = ClusterBuilder(cluster, timeout_sec=90), ClusterRunner(cluster)
    killer = threading.Thread(target=kill_the_victim, daemon=True)

    def after_the_default(progress):
        if progress.trials and killer.ident is None:
            builder.f_build = hold_up_the_victim
            killer.start()

    assert builder.max_workers == 4
    database = ms.tune_tir(
        func, target, tmp_path / "records", max_trials_global=7, space=space, cost_model="random",
        builder=builder, runner=runner, seed=0, on_progress=after_the_default,
    )  # fmt: skip
    killer.join()
    assert orphans and is_gone(victim)
    wait_until(lambda: all(map(is_gone, orphans)))
    trials = [each for each in database.get_all_tuning_records() if each.role == "trial"]
    assert len(trials) == 7 and all(each.run_secs for each in trials)
    a, b = np.random.default_rng(0).random((2, 32, 32), "float32")
    a, b, c = a[:24], b[:, :16].copy(), np.empty((24, 16), "float32")
    tm.build(ms.tir_integration.compile_tir(database, func, target).mod)(a, b, c)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)

    # A candidate takes only its own process with it. This connection is by address.
    own_builder, own_runner = on_cluster(running.client.scheduler.address)
    with own_builder, own_runner:
        inputs = inputs_for(
            own_builder, KernelCall(func, target), calling(func, "abort"), product(terms=31), func
        )
        crashed, wrong, right = (future.result() for future in own_runner.run(inputs))
    assert "SIGABRT" in crashed.error_msg and "wrong result" in wrong.error_msg and right.run_secs

    builder.f_build = None
    foreign = Target("llvm -mtriple=riscv64-linux-gnu")
    (future,) = runner.run(inputs_for(builder, KernelCall(func, foreign), func))
    with pytest.raises(ClusterError, match=r"(?s)no worker .* can measure .*compiled for riscv64"):
        future.result()

    kill_with_children(survivor)
    with pytest.raises(ClusterError, match=r"every worker .* has been lost"):
        builder.build([BuilderInput(func, target)])


def test_a_timing_has_the_machine_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    present, seen, both_building = [], [], threading.Barrier(2, timeout=30)

    def work(job, meanwhile):
        with duties.machine_held(alone=job == "timing"):
            present.append(job)
            meanwhile()
            seen.append((job, sorted(present)))
            present.remove(job)

    def together(*jobs):
        threads = [threading.Thread(target=work, args=job) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    together(*[("build", both_building.wait)] * 2)
    assert ("build", ["build", "build"]) in seen
    together(*[(job, lambda: threading.Event().wait(0.01)) for job in ("timing", "build") * 6])
    assert [others for job, others in seen if job == "timing"] == [["timing"]] * 6
    assert not any("timing" in others for job, others in seen if job == "build")


def test_a_worker_offers_itself_only_for_a_target_that_it_matches():
    own = Wanted.of(Target("llvm"))
    assert own.offer_here().is_exact
    assert "its CPU is" in own._replace(cpu="another").offer_here().refusal
    assert "lacks unheard-of" in own._replace(features=("unheard-of",)).offer_here().refusal
    many = Wanted.of(Target(f"llvm -num-cores={usable_cores() + 1}"))
    assert f"it has {usable_cores()} cores" in many.offer_here().refusal
    generic = Wanted.of(Target({"kind": "llvm", "mtriple": own.triple})).offer_here()
    assert generic.kind and not generic.is_exact
    assert "the client has tensormill 0.0" in duties.offer("tensormill 0.0", None).refusal


def test_one_kind_of_machine_is_chosen():
    usual, rare, refused = Offer(("a",)), Offer(("b",)), Offer(None, "no")
    assert choose_kind([rare, usual, usual, *[refused] * 3]) == ("a",)
    assert choose_kind([usual, usual, rare._replace(is_exact=True)]) == ("b",)
    assert choose_kind([refused]) is None


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UnsupportedError, match=r"tensormill\[cluster\]"):
        on_cluster(object())


def test_a_scheduler_that_does_not_answer_is_an_error():
    pytest.importorskip("distributed")
    with socket.socket() as bound:  # the port is ours, and nothing listens on it
        bound.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="cannot reach the Dask scheduler"):
            Cluster(f"tcp://127.0.0.1:{bound.getsockname()[1]}", patience=0.2)
    with pytest.raises(InvalidTypeError, match="an address or a Dask Client"):
        Cluster("")
