import copy
import pickle

import numpy
import pytest

from kusari import Session, SessionConfig
from kusari.session import FrozenConfig, IOConf, Resource, UnknownKey

TOML = """\
device_tag = "cpu"
device_num = 2

[resource]
machine_num = 1

[io_conf]
data_fs = "données"
enable_legacy_model_io = true
snapshot_fs_options = { key = "secret" }
"""


def counts(config):
    return config.resource.gpu_device_num, config.resource.cpu_device_num


def test_the_shorthand_sets_the_counts():
    assert counts(SessionConfig(device_tag="cpu", device_num=numpy.int64(2))) == (0, 2)
    assert counts(SessionConfig(device_tag="gpu", device_num=2)) == (2, None)
    assert counts(SessionConfig(device_tag="cpu", resource={"gpu_device_num": 2})) == (0, None)
    config = SessionConfig(device_tag="cpu")
    config.device_tag = "gpu"
    assert counts(config) == (None, None)
    config.device_num = 3
    assert counts(config) == (3, None)


def test_both_spellings_of_legacy_model_io():
    config = SessionConfig(enable_legacy_model_io=True)
    assert config.io_conf.enable_legacy_model_io
    config.enable_legacy_model_io = False
    assert not config.io_conf.enable_legacy_model_io
    config = SessionConfig(io_conf=IOConf(enable_legacy_model_io=True))
    assert config.io_conf.enable_legacy_model_io


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"device_tag": "tpu"}, ValueError, "device_tag: expected 'gpu' or 'cpu', got 'tpu'"),
        ({"device_num": 0}, ValueError, "device_num: expected 1 or more"),
        ({"device_num": True}, TypeError, "expected an integer"),
        ({"resource": {"machine_num": -1}}, ValueError, "resource.machine_num: expected 0 or"),
        ({"resource": {"gpu_device_num": "1"}}, TypeError, "resource.gpu_device_num: expected an"),
        ({"resource": 1}, TypeError, "resource: expected a table"),
        ({"resource": {"gpu_num": 1}}, UnknownKey, "did you mean resource.gpu_device_num"),
        ({"data_fs": "x"}, UnknownKey, "did you mean io_conf.data_fs"),
        ({"session_id": 1}, UnknownKey, "no key 'session_id' to set"),
        ({"io_conf": {"data_fs": 1}}, TypeError, "io_conf.data_fs: expected a folder or a URL"),
        ({"io_conf": {"data_fs": "C:\new"}}, ValueError, "control character"),
        ({"enable_legacy_model_io": "no"}, TypeError, "expected true or false"),
        (
            {"device_tag": "gpu", "device_num": 1, "resource": Resource(gpu_device_num=2)},
            ValueError,
            "device_num is 1, but resource.gpu_device_num is 2",
        ),
    ],
)
def test_a_bad_value_is_named(values, error, message):
    with pytest.raises(error, match=message):
        SessionConfig(**values)


def test_assignments_are_checked_too():
    config = SessionConfig()
    with pytest.raises(AttributeError, match=r"no key 'resource\.gpus'.*one of machine_num"):
        config.resource.gpus = 1
    with pytest.raises(ValueError, match="'gpu' or 'cpu'"):
        config.device_tag = "GPU"
    assert config == SessionConfig()


def test_configs_share_nothing():
    resource = Resource(gpu_device_num=2)
    assert counts(SessionConfig(resource=resource, device_tag="cpu")) == (0, None)
    assert resource.gpu_device_num == 2


@pytest.mark.parametrize("data", [TOML.encode(), TOML.replace("\n", "\r\n").encode("utf-8-sig")])
def test_toml(tmp_path, data):
    (tmp_path / "job.toml").write_bytes(data)
    config = SessionConfig.from_toml(tmp_path / "job.toml")
    assert counts(config) == (0, 2) and config.resource.machine_num == 1
    assert config.io_conf == IOConf(
        data_fs="données", enable_legacy_model_io=True, snapshot_fs_options={"key": "secret"}
    )
    assert Session(tmp_path / "job.toml").config == config and "secret" not in repr(config)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (TOML.encode("utf-16"), "not UTF-8"),
        (b"\ndevice_tag = cpu", "line 2"),
        (b"[io_conf]\ndevice_num = 1", "did you mean device_num"),
        (b"device_num = 1.0", "expected an integer"),
    ],
)
def test_bad_toml(tmp_path, data, cause):
    (tmp_path / "job.toml").write_bytes(data)
    with pytest.raises(ValueError, match=f"job.toml.*{cause}"):
        SessionConfig.from_toml(tmp_path / "job.toml")


def test_the_start_freezes_it():
    config = SessionConfig(device_tag="cpu")
    with Session(config) as session:
        for frozen in (config, session.config):
            with pytest.raises(FrozenConfig, match=r"cannot change resource\.gpu_device_num"):
                frozen.resource.gpu_device_num = 1
            with pytest.raises(FrozenConfig, match="cannot change device_tag"):
                frozen.device_tag = "gpu"
            with pytest.raises(TypeError):
                frozen.io_conf.data_fs_options["anon"] = True
    for twin in (config.copy(), copy.deepcopy(config), pickle.loads(pickle.dumps(config))):
        assert twin == config
        twin.resource.machine_num = twin.io_conf.data_fs_options["timeout"] = 1
    with Session(config) as again:
        assert again.config.session_id == again.session_id != session.session_id
