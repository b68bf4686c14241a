import io
import os
import subprocess
import sys
import tomllib

import pytest
from sandbox import BOX, Sandbox

import kusari
from kusari.tools import cli


@pytest.fixture
def sandbox(tmp_path):
    return Sandbox(tmp_path)


def doctor(sandbox):
    done = sandbox.python("-m", "kusari", "doctor")
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_doctor_reports_each_state(sandbox):
    diagnostics = "@hookimpl\ndef kusari_diagnostics(): return "
    sandbox.plugin("box", BOX, diagnostics + "{'libbox': '2.5'}")
    sandbox.plugin("broken", "raise OSError('no such library')")
    sandbox.plugin(
        "card",
        BOX.replace("@box", "@card"),
        "class Backend(Backend):\n    def devices(self): raise BackendUnavailable('no driver')",
        diagnostics + "1 / 0",
    )
    report = doctor(sandbox)
    for passage in (
        f"Kusari {kusari.__version__}\n",
        "native: ok (kusari_native 1.0)\n  devices: @numpy (cpu)\n  NumPy: ",
        "box: ok (plugin_box 1.0)\n  devices: @box (cpu)\n  libbox: 2.5\n",
        "broken: broken (plugin_broken 1.0)\n  reason: it failed to load: OSError: no such library",
        "card: unusable (plugin_card 1.0)\n  reason: no driver\n  no library versions: Zero",
        'ideep: not installed\n  in a Kusari checkout, run: pip install "./core[ideep]"',
        'cuda: not installed\n  in a Kusari checkout, run: pip install "./core[cuda]"',
        "chainer facade: not installed",
    ):
        assert passage in report


def test_doctor_knows_the_facade(sandbox):
    sandbox.link("chainer")
    assert "chainer facade: ok" in doctor(sandbox)


def test_doctor_notices_another_chainer_without_importing_it(sandbox):
    sandbox.write("chainer/__init__.py", "raise SystemExit('imported')")
    report = doctor(sandbox)
    assert "chainer facade: replaced" in report
    assert str(sandbox.folder / "chainer") in report
    assert "pip uninstall chainer" in report


def test_doctor_is_the_default_and_prints_the_runtime_info(capsys):
    expected = io.StringIO()
    kusari.print_runtime_info(expected)
    assert cli.main([]) == 0
    assert capsys.readouterr().out == expected.getvalue()


def test_check_passes_its_arguments_and_its_status_on(sandbox):
    sandbox.plugin("box", BOX, "BoxDevice.table = t = KernelTable('box'); t['neg'] = lambda x: x")
    sandbox.link("ml_dtypes")
    for kernel, status, word in (("exp", 0, "1 inherited"), ("neg", 1, "1 wrong")):
        done = sandbox.python("-m", "kusari", "check", "@box", "-k", kernel)
        assert (done.returncode, done.stdout.splitlines()[-1]) == (status, f"@box: {word}")


@pytest.mark.parametrize("arguments", [["docter"], ["check"], ["check", "@nothing"]])
def test_bad_arguments(arguments, capsys):
    with pytest.raises(SystemExit) as raised:
        cli.main(arguments)
    assert raised.value.code == 2
    assert "error: " in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["doctor"], ["--help"], ["check", "@numpy"]])
def test_a_reader_that_has_left_causes_no_traceback(arguments):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        command = [sys.executable, "-m", "kusari", *arguments]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert done.stderr == ""
    assert done.returncode == 141 or arguments == ["--help"]


def test_a_new_plugin_passes_its_own_tests(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.folder)
    assert cli.main(["new-plugin", "my_own", "--namespace", "array_api_strict"]) == 0
    package = sandbox.folder / "kusari-my_own"
    project = tomllib.loads((package / "pyproject.toml").read_text())["project"]
    ((name, module),) = project["entry-points"]["kusari.plugins"].items()
    sandbox.register(name, module)
    (package / "src" / f"{module}-1.0.dist-info").symlink_to(f"../../{module}-1.0.dist-info")
    some = "transfers or learns or neg"  # `make check-array-plugins` runs them all
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", some, package],
        env=os.environ | {"PYTHONPATH": str(package / "src")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        ["../up"],
        ['a"b'],
        ["a\n"],
        ["numpy"],
        ["cupy"],
        ["held"],
        *(["a", "--namespace", module] for module in ("os; x", "not_installed.xp")),
    ],
)
def test_new_plugin_refuses_and_writes_nothing(arguments, tmp_path, monkeypatch, capsys):
    (held := tmp_path / "kusari-held").mkdir()
    monkeypatch.chdir(tmp_path)
    assert cli.main(["new-plugin", *arguments]) == 1
    assert capsys.readouterr().err.startswith("kusari new-plugin: ")
    assert list(tmp_path.rglob("*")) == [held]
