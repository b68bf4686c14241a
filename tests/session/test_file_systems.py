"""Datasets and snapshots in a folder, and on an S3 server that these tests run on loopback."""

import contextlib
import gzip
import hashlib
import io
import itertools
import multiprocessing
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import fsspec
import numpy
import pytest
import scipy.io
import training_job
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import kusari
from kusari import Session, SessionConfig, dataset, datasets, iterators, links, storage
from kusari.datasets import mnist, published
from kusari.serializers import FileFormatError
from kusari.storage import remote
from kusari.testing import get_trainer_with_mock_updater
from kusari.training import extensions
from kusari.training.extensions import snapshot_writers as writers

SERVER = """
import logging, sys, threading
from moto.server import create_backend_app
from werkzeug.serving import make_server

logging.disable()
server = make_server("127.0.0.1", 0, create_backend_app("s3"), threaded=True)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(server.server_port, flush=True)
sys.stdin.read()
"""
_folders = itertools.count()


@pytest.fixture(scope="module")
def s3_options():
    """Nothing of the user's AWS settings is read, and nothing but the server is contacted."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
            patch.setenv(name, os.devnull)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", "*")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:
            try:
                endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
                options = {"key": "dummy", "secret": "dummy", "endpoint_url": endpoint}
                fsspec.filesystem("s3", **options).mkdir("bucket")
                yield options
            finally:
                server.kill()


class Store:
    """A root, seen through a client that is not Kusari's."""

    def __init__(self, url, options):
        self.url, self.options = url, options
        self.client, self.top = fsspec.url_to_fs(url, **options)

    def put(self, files):
        for name, content in files.items():
            self.client.makedirs(os.path.dirname(f"{self.top}/{name}"), exist_ok=True)
            self.client.pipe_file(f"{self.top}/{name}", content)

    def names(self):
        self.client.invalidate_cache()
        return sorted(name.removeprefix(f"{self.top}/") for name in self.client.find(self.top))

    def session(self, key):
        io_conf = {key: self.url, f"{key}_options": self.options}
        return Session(SessionConfig(device_tag="cpu", io_conf=io_conf))


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setenv("KUSARI_DATASET_ROOT", "cache")
    monkeypatch.setattr(dataset.download, "_root", None)
    monkeypatch.setattr(mnist, "DEBIAN_FOLDER", str(tmp_path / "debian"))
    for name, (_, sums) in published.SOURCES.items():
        monkeypatch.setitem(published.SOURCES, name, (f"{tmp_path.as_uri()}/", dict(sums)))


@pytest.fixture
def s3(s3_options):
    return Store(f"s3://bucket/{next(_folders)}/top", s3_options)


@pytest.fixture(params=["folder", "s3", "with folders"])
def store(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3")
    return Store(("" if request.param == "folder" else "local://") + str(tmp_path / "top"), {})


@contextlib.contextmanager
def starting_by(method):
    before = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method(method, force=True)
    try:
        yield
    finally:
        multiprocessing.set_start_method(before, force=True)


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def png(value):
    return written(lambda stream: Image.new("L", (1, 1), value).save(stream, "png"))


def zipped(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("z.png", png(3))


def file_datasets(store):
    """One of each kind, joined; and its examples."""
    store.put({"im/a [1]*.png": png(1), "im/a 1.png": png(9), "z.zip": written(zipped)})
    store.put({"list": b"a [1]*.png 2\r\n", "in zip": b"z.png 4", "text": "\ufeffé\r\nb".encode()})
    with store.session("data_fs"):
        with datasets.open_pickle_dataset_writer("new/pickles") as writer:
            writer.write("pickled")
        joined = datasets.ConcatenatedDataset(
            datasets.ImageDataset(["../im/a 1.png"], root="im"),
            datasets.LabeledImageDataset("list", root="im"),
            datasets.MultiZippedImageDataset(["z.zip"]),
            datasets.LabeledZippedImageDataset("z.zip", Path("in zip")),
            datasets.TextDataset("text"),
            datasets.open_pickle_dataset("new/pickles"),
        )
    return joined, [[[[9]]], ([[[1]]], 2), [[[3]]], ([[[3]]], 4), "é\n", "b", "pickled"]


def test_file_datasets_keep_their_file_system(store):
    joined, expected = file_datasets(store)
    numpy.testing.assert_equal(joined[:], expected)
    assert "new/pickles" in store.names() and not os.listdir()


@pytest.mark.parametrize(("method", "count"), [("fork", 2), ("spawn", 1)])
def test_worker_processes_read_from_s3(s3, method, count):
    joined, expected = file_datasets(s3)
    options = {"repeat": False, "shuffle": False, "n_processes": count}
    with starting_by(method), iterators.MultiprocessIterator(joined, 7, **options) as batches:
        numpy.testing.assert_equal(next(batches), expected)
    numpy.testing.assert_equal(joined[:2], expected[:2])


def test_a_missing_file_is_named(store):
    with store.session("data_fs"):
        for read in (
            datasets.TextDataset,
            datasets.ZippedImageDataset,
            datasets.open_pickle_dataset,
            lambda name: datasets.ImageDataset([name])[0],
        ):
            with pytest.raises(FileNotFoundError, match=f"{store.url}/gone"):
                read("gone")


def tarred(stream):
    batch = pickle.dumps({"data": numpy.ones((1, 3072), "u1"), "fine_labels": [5]}, 2)
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name in ("train", "test"):
            member = tarfile.TarInfo(name)
            member.size = len(batch)
            archive.addfile(member, io.BytesIO(batch))


def originals():
    images = gzip.compress(struct.pack(">4I", 2051, 1, 28, 28) + bytes(784))
    labels = gzip.compress(struct.pack(">2I", 2049, 1) + b"\5")
    svhn = {"X": numpy.zeros((32, 32, 3, 1), "u1"), "y": [[5]]}
    svhn = written(lambda stream: scipy.io.savemat(stream, svhn))
    return {
        "mnist": {
            name: images if "ima" in name else labels for name in published.SOURCES["mnist"][1]
        },
        "cifar": {"cifar-100-python.tar.gz": written(tarred)},
        "svhn": {"train_32x32.mat": svhn, "test_32x32.mat": svhn},
        "ptb": dict.fromkeys(published.SOURCES["ptb"][1], b"a b c d e f"),
    }


@pytest.mark.parametrize("name", ["mnist", "cifar", "svhn", "ptb"])
def test_published_datasets_and_their_cache_on_s3(s3, tmp_path, name):
    def five(**options):
        if name == "ptb":
            return datasets.get_ptb_words(**options)[2][5]
        return getattr(datasets, f"get_{name}".replace("cifar", "cifar100"))(**options)[1][0][1]

    files = originals()[name]
    for file, content in files.items():
        (tmp_path / file).write_bytes(content)
        published.SOURCES[name][1][file] = hashlib.md5(content).hexdigest()
    with s3.session("data_fs"):
        assert five() == 5
        assert {each.split("/")[0] for each in s3.names()} == {"_dl_cache", "pfnet"}
        for file in files:
            (tmp_path / file).unlink()
        s3.client.rm(f"{s3.top}/_dl_cache", recursive=True)
        assert five() == 5
        s3.put({f"own/{file}": content for file, content in files.items()})
        assert five(folder="own") == 5
    assert not os.listdir()


def test_the_cache_hands_out_paths_that_open(store, tmp_path):
    (source := tmp_path / "source").write_text("line")
    with store.session("data_fs"):
        with pytest.raises(OSError, match="checksum"):
            dataset.cached_download(source.as_uri(), checksum="md5:0")
        assert not store.names()
        dataset.cached_download(source.as_uri())
        source.unlink()
        path = dataset.cached_download(source.as_uri())
        assert Path(path).read_text() == datasets.TextDataset(path)[0] == "line"
        own = os.path.join(dataset.get_dataset_directory("mine"), "file")
        assert dataset.cache_or_load_file(own, lambda new: Path(new).write_text("ab"), None) == 2
        assert dataset.cache_or_load_file(own, None, lambda old: Path(old).read_text()) == "ab"
    assert "mine/file" in store.names() and not os.listdir()


def test_a_run_resumes_from_its_file_system(store):
    def build(seed, iterations, **options):
        return training_job.build("run [1]", seed, stop=(iterations, "iteration"), **options)

    (unbroken := training_job.build("../unbroken", stop=(20, "iteration"))).run()
    with store.session("snapshot_fs") as session:
        build(0, 15).run()
        assert store.names() == ["run [1]/snapshot_iter_10", "run [1]/snapshot_iter_15"]
        by_hand = build(1, 20, autoload=False, every=99)
        session.load(by_hand, "run [1]/snapshot_iter_10")
        by_hand.run()
        store.put({"run [1]/snapshot_iter_16": b"PK"})
        with pytest.warns(UserWarning, match="passing over a damaged file.*top/run.*iter_16"):
            (resumed := build(2, 20)).run()
    for each in (by_hand, resumed):
        training_job.assert_same(training_job.outcome(each), training_job.outcome(unbroken))
    assert sorted(os.listdir("run [1]")) == ["earlier-1.log", "log"]  # one run went back by hand


def run(snapshot, iterations):
    trainer = get_trainer_with_mock_updater((iterations, "iteration"), 1, [snapshot])
    trainer.out = "out"
    trainer.run(show_loop_exception_msg=False)


@pytest.mark.parametrize(
    ("writer", "method"),
    [
        (writers.ThreadWriter, "fork"),
        (writers.ThreadQueueWriter, "fork"),
        (writers.ProcessWriter, "fork"),
        (writers.ProcessQueueWriter, "spawn"),
    ],
)
def test_background_writers_write_to_s3(s3, writer, method):
    with s3.session("snapshot_fs"), starting_by(method):
        run(extensions.snapshot(None, "{.updater.epoch}/s", writer=writer(), n_retains=1), 2)
    assert s3.names() == ["out/2/s"] and not os.listdir("out")


def test_a_snapshot_name_that_begins_with_a_slash_starts_from_the_root(store):
    with store.session("snapshot_fs"):
        run(extensions.snapshot(filename="/kept/{.updater.epoch}", n_retains=1), 2)
    assert store.names() == ["kept/2"]


def test_nothing_is_half_written(store):
    def break_off(path, arrays):
        Path(path).write_bytes(b"half")
        raise OSError("broken off")

    store.put({"out/snapshot_iter_1": b"earlier"})
    with store.session("snapshot_fs") as session:
        with pytest.raises(OSError, match="broken off"):
            run(extensions.snapshot(break_off, n_retains=1), 1)
        assert (session.snapshot_fs / "out/snapshot_iter_1").read_bytes() == b"earlier"
    assert store.names() == ["out/snapshot_iter_1"]


def test_a_pickle_dataset_that_breaks_off_is_not_sent(s3):
    with s3.session("data_fs"), pytest.raises(ZeroDivisionError):  # noqa: SIM117
        with datasets.open_pickle_dataset_writer("pickles") as writer:
            writer.write(1)
            writer.write(1 / 0)
    assert not s3.names()


def test_save_and_load_on_s3(s3):
    model, other = links.Linear(3, 2), links.Linear(None, 2)
    s3.put({"bad.npz": b"<html>"})
    with s3.session("snapshot_fs") as session:
        url = session.save(model, "m*[0] #?")
        session.load(other, url)
        with pytest.raises(FileFormatError, match=f"{s3.url}/bad.npz.*web page"):
            session.load(other, "bad")
    assert url == f"{s3.url}/m*[0] #?.safetensors" and (other.W.array == model.W.array).all()
    assert s3.names() == ["bad.npz", "m*[0] #?.safetensors"]


@pytest.mark.parametrize("method", ["ls", "get_file"])
def test_a_broken_connection_is_neither_damage_nor_a_fresh_start(s3, monkeypatch, method):
    def broken(*_, **__):
        raise ConnectionError("reset")

    with s3.session("snapshot_fs") as session:
        run(extensions.snapshot(), 1)
        monkeypatch.setattr(session.snapshot_fs._client().system, method, broken)
        with pytest.raises(OSError, match=f"{s3.url}/out.*reset"):
            run(extensions.snapshot(autoload=True), 2)


def test_a_missing_bucket_is_not_created(s3_options):
    with Store("s3://misspelt", s3_options).session("snapshot_fs") as session:
        with pytest.raises(FileNotFoundError, match=r"bucket does not exist.*s3://misspelt/m"):
            session.save(links.Linear(1, 1), "m")
        assert not session.snapshot_fs.exists()


@pytest.mark.parametrize("url", ["/top", "memory://top"])
def test_paths_stay_below_the_root(url):
    root = storage.file_system(url)
    for path in ("a/b", "/a/b", "./a//c/../b", f"{url}/a/b", Path("a/b")):
        assert str(root / path) == f"{url}/a/b"
    assert str(root / "a" / "../*::~") == f"{url}/*::~"
    for path in ("..", "a/../../b", "/../b", f"{url}/../b", "s3://other/a", "memory://top2/a"):
        with pytest.raises(ValueError, match="leads out of the file system"):
            root / path


def test_a_password_is_not_shown():
    location = remote.RemoteLocation("ftp://me:secret@localhost/top") / "a"
    assert str(location) == "ftp://me@localhost/top/a" and "secret" not in repr(location)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 300_001), st.integers(-1, 200_000)), max_size=5))
def test_ranges_read_as_a_file_does(reads):
    data = numpy.random.default_rng(0).bytes(300_000)
    fsspec.filesystem("memory").pipe_file("/ranges", data)
    with (storage.file_system("memory://") / "ranges").open() as stream:
        for start, count in reads:
            stream.seek(start)
            assert stream.read(count) == data[start:][: None if count < 0 else count]


def test_a_new_session_reads_an_archive_that_was_replaced(tmp_path):
    for text in "old", "new":
        with zipfile.ZipFile(tmp_path / "next.zip", "w") as archive:
            archive.writestr("t.txt", text)
        url = f"zip://::{(tmp_path / 'next.zip').replace(tmp_path / 'data.zip')}"
        with kusari.Session(kusari.SessionConfig(io_conf={"data_fs": url})):
            assert kusari.datasets.TextDataset("t.txt")[0] == text
