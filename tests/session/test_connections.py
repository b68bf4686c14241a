"""File systems whose client has one connection or one file position: FTP on loopback, and tar."""

import io
import os
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.ioloop import IOLoop
from pyftpdlib.servers import FTPServer

from kusari import datasets, iterators, storage


@pytest.fixture
def ftp(tmp_path):
    """The root of a server of ``tmp_path``, and a function that has it drop all connections."""

    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()

        def on_connect(self):
            connections.append(self)

    def serve():
        while not done.is_set():
            with turn:
                server.serve_forever(0.001, blocking=False, handle_exit=False)
            done.wait(0.0005)
        server.close_all()

    def drop():
        with turn:
            while connections:
                connections.pop().handle_timeout()

    Handler.authorizer.add_user("user", "secret", str(tmp_path), perm="elradfmw")
    server = FTPServer(("127.0.0.1", 0), Handler, ioloop=IOLoop())
    connections, done, turn = [], threading.Event(), threading.Lock()
    (thread := threading.Thread(target=serve)).start()
    yield storage.file_system(f"ftp://user:secret@127.0.0.1:{server.address[1]}/"), drop
    done.set()
    thread.join()


def test_every_request_outlasts_a_dropped_connection(ftp, tmp_path):
    root, drop = ftp
    (tmp_path / "a").write_bytes(b"old")
    os.utime(tmp_path / "a", (5, 5))
    drop()
    assert root.find("*") == {"a": 5 * 10**9}
    drop()
    assert (root / "a").exists() and not (root / "b").exists()
    drop()
    assert (root / "a").read_bytes() == b"old"
    with (root / "a").open() as stream:
        drop()
        assert stream.read() == b"old"
    writer = (root / "new/b").create()
    writer.write(b"new")
    drop()
    writer.close()
    drop()
    (root / "a").remove()
    assert list(tmp_path.glob("**/*")) == [tmp_path / "new", tmp_path / "new/b"]
    assert (tmp_path / "new/b").read_bytes() == b"new"


def test_threads_and_forks_read_the_right_members_of_an_archive(tmp_path):
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        for number in range(50):
            member = tarfile.TarInfo(str(number))
            member.size, member.mtime = 20_000, number
            archive.addfile(member, io.BytesIO(bytes([number]) * member.size))
    root = storage.file_system(f"tar://::{tmp_path}/data.tar")
    members = [root / str(number) for number in range(50)] * 10
    expected = [bytes([number]) * 20_000 for number in range(50)] * 10
    read = type(root).read_bytes
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, members)) == expected
    data = datasets.TransformDataset(members, read)
    assert next(iterators.MultiprocessIterator(data, 500, False, False, 2)) == expected
    assert root.find("7") == {"7": 7 * 10**9}


def test_another_process_cannot_write_to_this_ones_memory(monkeypatch):
    writer = (storage.file_system("memory://own") / "a").create()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="belongs to one process"):
        patch.setattr(os, "getpid", lambda: 0)
        writer.close()
