import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files(folder, pattern):
    return {path.relative_to(folder) for path in folder.rglob(pattern)}


@pytest.mark.parametrize(("numpy", "limit"), [("1.26.4", "<2"), ("2.0.2", "")])
def test_the_requirements_leave_the_compiled_stack_alone(numpy, limit, tmp_path, monkeypatch):
    (tmp_path / f"numpy-{numpy}.dist-info").mkdir()
    (tmp_path / f"numpy-{numpy}.dist-info/METADATA").write_text(f"Name: numpy\nVersion: {numpy}")
    monkeypatch.chdir(ROOT)
    with mock.patch("setuptools.setup") as setup, mock.patch("sysconfig.get_path") as get_path:
        get_path.return_value = str(tmp_path)
        runpy.run_path("setup.py")
    requirements = map(Requirement, setup.call_args.kwargs["install_requires"])
    limits = {each.name: str(each.specifier) for each in requirements}
    assert limits.pop("numpy") == limit
    assert all(each.startswith(">=") for each in limits.values())
    assert not [name for name in limits if name.startswith(("torch", "opencv", "tidecv"))]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The package, installed the long way round: checkout, sdist, wheel, folder."""
    work = tmp_path_factory.mktemp("packaging")
    source = work / "source"
    litter = shutil.ignore_patterns(".*", "*.egg-info", "__pycache__")
    for name in ("oshot_sga", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=litter)
    for name in ("setup.py", "pyproject.toml", "oshot_sga_cli.py", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build_sdist = "from setuptools import build_meta; build_meta.build_sdist('..')"
    run(sys.executable, "-c", build_sdist, cwd=source)
    pip = (sys.executable, "-m", "pip")
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")
    run(*pip, "wheel", *offline, *work.glob("*.tar.gz"), cwd=work)
    run(*pip, "install", *offline, "--target", "site", *work.glob("*.whl"), cwd=work)
    return work / "site"


@pytest.mark.slow
def test_the_wheel_holds_every_module_config_and_template(site):
    assert files(site / "oshot_sga/configs", "*.yaml") == files(ROOT / "configs", "*.yaml") != set()
    for pattern in ("*.py", "*.jinja"):
        assert files(site / "oshot_sga", pattern) == files(ROOT / "oshot_sga", pattern) != set()
    assert not (site / "tests").exists()


@pytest.mark.slow
def test_the_command_runs_away_from_the_checkout(site, tmp_path):
    away = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    script = (
        "from oshot_sga import evaluation; print(evaluation.__file__); "
        "evaluation.write_results('run', name='', seed=0, method='none', device='cpu', datasets={})"
    )
    assert Path(run(sys.executable, "-c", script, **away).strip()).is_relative_to(site)
    run(site / "bin/oshot-sga", "report", "run", **away)
    assert "<title>" in (tmp_path / "report/index.html").read_text(encoding="utf-8")
