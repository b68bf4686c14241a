"""Sessions of one process. The GPUs are those of the simulated accelerator."""

import subprocess
import sys
from pathlib import Path

import numpy
import pytest
import training_job
from sandbox import Sandbox
from support import assert_close

import kusari
from kusari import Session, SessionConfig, distributed, links, serializers, storage
from kusari.session import Resource, ResourceError, resources


@pytest.fixture(autouse=True)
def _machine(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(resources, "own_cores", lambda: {0, 1, 2, 3})
    monkeypatch.setattr(resources, "_gpus", lambda: [kusari.get_device(f"@sim:{i}") for i in "01"])


def cpu(**io_conf):
    return Session(SessionConfig(device_tag="cpu", io_conf=io_conf))


def test_open_running_closed():
    session = cpu()
    with pytest.raises(RuntimeError, match="is open, not running"):
        session.save(links.Linear(1, 1), "model")
    with session:
        assert session.state == "running" and kusari.get_default_session() is session
        with pytest.raises(RuntimeError, match="is running"):
            session.start()
    session.close()
    with pytest.raises(RuntimeError, match="is closed"):
        session.start()
    with pytest.raises(RuntimeError, match="is closed, not running"):
        _ = session.device


def test_the_default_session_starts_on_use():
    session = kusari.get_default_session()
    assert session is kusari.get_default_session() and session.state == "open"
    session.config.resource.gpu_device_num = 2
    try:
        assert len(session.devices) == 2 and session.state == "running"
    finally:
        session.close()
    assert kusari.get_default_session().session_id > session.session_id


@pytest.mark.parametrize(
    ("values", "devices"),
    [
        ({}, ["@sim:0"]),
        ({"device_num": 2}, ["@sim:0", "@sim:1"]),
        ({"device_tag": "gpu"}, ["@sim:0"]),
        ({"device_tag": "cpu"}, ["@numpy"]),
        ({"resource": {"gpu_device_num": 0, "cpu_device_num": 3}}, ["@numpy"] * 3),
    ],
)
def test_devices(values, devices):
    with Session(SessionConfig(**values)) as session:
        assert [each.name for each in session.devices] == devices
        assert session.config.device_num == len(devices)
        assert session.config.resource.machine_num == 1
        assert session.config.resource.thread_num == kusari.get_num_threads()


@pytest.mark.parametrize(
    ("resource", "message"),
    [
        ({"gpu_device_num": 3}, "gpu_device_num is 3, but this machine has @sim:0, @sim:1"),
        ({"cpu_device_num": 5}, "cpu_device_num is 5, but the cores of this machine number 4"),
        ({"thread_num": 5}, "thread_num is 5"),
        ({"machine_num": 2}, "machine_num is 2, but mpiexec did not start this"),
        ({"gpu_device_num": 0, "cpu_device_num": 0}, "no GPU to use"),
    ],
)
def test_asking_for_too_much_leaves_it_open(resource, message):
    session = Session(SessionConfig(resource=resource))
    with pytest.raises(ResourceError, match=message):
        session.start()
    session.config.resource = Resource()
    with session:
        assert session.state == "running"


def test_all_is_put_back_in_order(tmp_path):
    def settings():
        return kusari.get_num_threads(), kusari.get_device("@sim").name, str(storage.data("x"))

    config = SessionConfig(resource={"thread_num": 3}, io_conf={"data_fs": "data"})
    with kusari.using_device("@sim:1"):
        before = settings()
        with pytest.raises(ZeroDivisionError), Session(config) as outer:
            assert settings() == (3, "@sim:0", str(tmp_path / "data/x"))
            inner = Session(SessionConfig(device_tag="cpu", device_num=1)).start()
            assert settings() == (1, "@sim:0", "x")
            with pytest.raises(RuntimeError, match="runs inside"):
                outer.close()
            raise ZeroDivisionError
        assert settings() == before and inner.state == outer.state == "closed"
        config = config.copy()
        config.io_conf.snapshot_fs = "nonesuch://x"
        with pytest.raises(ValueError, match=r"(?s)nonesuch.*io_conf\.snapshot_fs"):
            Session(config).start()
        assert settings() == before


def test_training_that_names_no_device_takes_the_gpu():
    with Session():
        trainer = training_job.build("out", dtype="float32", stop=(1, "epoch"))
        trainer.run()
        assert trainer.updater.get_optimizer("main").target.device.name == "@sim:0"
        assert "validation/main/loss" in trainer.get_extension("LogReport").log[0]
        placed = kusari.optimizers.SGD().setup(links.Linear(1, 1).to_device("@sim:1"))
        assert kusari.training.StandardUpdater(iter(()), placed).device is None
    assert training_job.build("out").updater.device is None


def test_one_process_has_a_communicator():
    model, x = links.Linear(2, 1), numpy.arange(3.0)
    with cpu() as session:
        comm = session.communicator
        assert (comm.rank, comm.size, comm.inter_size, comm.split(0, 0).size) == (0, 1, 1, 1)
        results = [comm.allreduce(x), comm.bcast(x), comm.scatter([x])]
        results += [*comm.allgather(x), *comm.gather(x), *comm.alltoall([x])]
        assert all(y is not x and (y == x).all() for y in results)
        model.W.grad, model.b.grad = numpy.float32([[1, 2]]), numpy.float32([3])
        comm.bcast_data(model)
        comm.multi_node_mean_grad(model)
        assert model.W.grad.tolist() == [[1, 2]]


def test_a_program_for_many_ranks_runs_on_one(tmp_path):
    def train(comm, iterations):
        kusari.seed(0)
        data = kusari.datasets.TupleDataset(numpy.eye(4, dtype="f"), numpy.arange(4, dtype="i"))
        model, optimizer = links.Classifier(links.Linear(4, 4)), kusari.optimizers.SGD()
        if comm:
            data = distributed.scatter_dataset(data, comm)
            optimizer = distributed.create_multi_node_optimizer(optimizer, comm)
        optimizer.setup(model)
        batches = kusari.iterators.SerialIterator(data, 3, shuffle=False)
        updater = kusari.training.StandardUpdater(batches, optimizer)
        for _ in range(iterations):
            updater.update()
        return model

    with cpu(snapshot_fs="kept") as session:
        comm, restored = session.communicator, links.Classifier(links.Linear(4, 4))
        checkpointer = distributed.create_multi_node_checkpointer("run", comm, path="out")
        checkpointer.save(train(comm, 3), 3)
        checkpointer.maybe_load(restored)
    assert (tmp_path / "kept/out/run.0.3").exists()
    assert_close(restored.predictor.W, train(None, 3).predictor.W.array)


@pytest.mark.parametrize(("legacy", "suffix"), [(False, ".safetensors"), (True, ".npz")])
def test_save_and_load(tmp_path, legacy, suffix):
    model = links.Linear(3, 2)
    with cpu(snapshot_fs=tmp_path.as_uri(), enable_legacy_model_io=legacy) as session:
        path = session.save(model, "v1.5/model")
        assert path == str(tmp_path / f"v1.5/model{suffix}") == session.save(model, path)
        with pytest.raises(ValueError, match=f"enable_legacy_model_io is {legacy}"):
            session.save(model, "model.safetensors" if legacy else "model.NPZ")
        with pytest.raises(TypeError, match="a model and then a name"):
            session.save("model", model)
    copies = [links.Linear(None, 2) for _ in range(3)]
    getattr(serializers, f"load_{suffix[1:]}")(path, copies[0])
    with cpu(enable_legacy_model_io=not legacy) as session:
        session.load(copies[1], "v1.5/model")
        session.load(copies[2], Path(path))
        with pytest.raises(FileNotFoundError, match=r"with or without.*'v1\.5'"):
            session.load(model, "v1.5")
    assert all(numpy.array_equal(each.W.array, model.W.array) for each in copies)


def machines(ranks, gpus=("@a:0", "@a:1"), **asked):
    return [
        resources.Process(machine, Resource(**asked), False, frozenset(range(8)), gpus)
        for machine, count in enumerate(ranks)
        for _ in range(count)
    ]


def test_several_machines_are_judged_alike_by_every_rank():
    assert resources.resolve(machines([2, 2], cpu_device_num=6), 3, True) == Resource(
        machine_num=2, gpu_device_num=2, cpu_device_num=6, thread_num=3
    )
    assert resources.resolve(machines([3, 1], gpus=()), 3, True).cpu_device_num == 1
    for processes, message in [
        (machines([2, 1], gpu_device_num=2), "too few ranks.* machine 1 runs 1"),
        (machines([1, 3]), "gpu_device_num is 3, but machine 1 has @a:0, @a:1"),
        (machines([1, 1], machine_num=1), "machine_num is 1, but the launcher gave 2"),
        (machines([1]) + machines([1], thread_num=1), "rank 0 asks for .* rank 1"),
    ]:
        for rank in range(len(processes)):
            with pytest.raises(ResourceError, match=message):
                resources.resolve(processes, rank, True)


def test_the_bare_core_is_enough(tmp_path):
    sandbox = Sandbox(tmp_path)
    sandbox.link("tqdm")
    (tmp_path / "threadpoolctl.py").symlink_to(pytest.importorskip("threadpoolctl").__file__)
    sandbox.run("""
        assert not {"kusari.session", "kusari.storage", "tomllib"} & set(sys.modules)
        with kusari.Session() as session:
            resource = session.config.resource
            assert (resource.gpu_device_num, resource.cpu_device_num) == (0, 1)
            assert session.device.name == "@numpy" and session.communicator.allgather_obj(1) == [1]
        with raises(RuntimeError, "gpu_device_num is 1, but this machine has none"):
            kusari.Session(kusari.SessionConfig(device_tag="gpu")).start()
        with raises(ImportError, r"kusari\\[fsspec\\]"):
            kusari.Session(kusari.SessionConfig(io_conf={"data_fs": "s3://b"})).start()
    """)


RANKS = """
import os, numpy, kusari
from kusari import Session, SessionConfig
from kusari.session import ResourceError, resources

cores, threads = len(resources.own_cores()), kusari.get_num_threads()
for _ in range(2):
    with Session(SessionConfig(device_tag="cpu")) as session:
        rank = session.communicator.rank
        assert session.communicator.allreduce(numpy.array(rank + 1)) == 3
        assert session.config.resource.cpu_device_num == 2 and len(session.devices) == 1
        assert kusari.get_num_threads() == max(cores // 2, 1)
    assert kusari.get_num_threads() == threads

resources._gpus = lambda: [kusari.get_device(f"@sim:{i}") for i in "01"]
with Session(SessionConfig(device_tag="gpu", device_num=2)) as session:
    assert session.device.name == kusari.get_device("@sim").name == f"@sim:{rank}"

resources.own_cores = lambda: {0, 1, 2}
for values, message in [
    ({"device_tag": "gpu", "device_num": 1}, "too many ranks"),
    ({"device_tag": "cpu", "device_num": 3}, "too few ranks"),
    ({"resource": {"machine_num": 2}}, "the launcher gave 1"),
    ({"device_tag": ("cpu", "gpu")[rank]}, "rank 0 asks for"),
]:
    try:
        Session(SessionConfig(**values)).start()
    except ResourceError as error:
        assert message in str(error), error
    else:
        raise AssertionError(message)
open(f"done{rank}", "w").close()
"""


def test_two_ranks_under_mpiexec(tmp_path, monkeypatch):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    command = [Path(sys.executable).with_name("mpiexec"), "-n", "2", sys.executable, "-c", RANKS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["done0", "done1"]
