"""The lock files agree with the ranges, with each other and with what the peers import."""

import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from tests.support.servers import ROOT

LOCKS = ROOT / "requirements"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def lines(file):
    stripped = (line.partition("#")[0].strip() for line in (LOCKS / file).read_text("utf-8").splitlines())
    return [each for line in stripped if line for each in (lines(line[3:]) if line.startswith("-r ") else [line])]


def pins(lock):
    """A package may have a version for each platform."""
    versions = {}
    for pin in map(Requirement, lines(f"{lock}.txt")):
        versions.setdefault(canonicalize_name(pin.name), set()).update(each.version for each in pin.specifier)
    return versions


def ranges(lock):
    if lock not in ("dev", "service", "lowest"):
        return lines(f"{lock}.in")
    extras = PROJECT["optional-dependencies"].values() if lock == "dev" else []
    return [*PROJECT["dependencies"], *(line for extra in extras for line in extra)]


@pytest.mark.parametrize("lock", ["dev", "service", "lowest", "triton", "mlserver", "litserve"])
def test_a_lock_pins_every_range_and_names_no_registry(lock):
    assert [line for line in lines(f"{lock}.txt") if not re.fullmatch(r"[\w-]+==[\w.]+( ; [^/]+)?", line)] == []
    assert "://" not in (LOCKS / f"{lock}.txt").read_text("utf-8")
    versions = pins(lock)
    for wanted in map(Requirement, ranges(lock)):
        pinned = versions.get(canonicalize_name(wanted.name))
        assert pinned, f"{wanted} is not locked: run scripts/lock"
        assert all(version in wanted.specifier for version in pinned), f"{wanted} is locked at {pinned}"


def test_each_floor_is_the_version_that_is_tested():
    tested = pins("lowest")
    for wanted in map(Requirement, PROJECT["dependencies"]):
        (floor,) = (each.version for each in wanted.specifier if each.operator == ">=")
        (version,) = tested[canonicalize_name(wanted.name)]
        assert Version(version) == Version(floor), f"{wanted} is tested at {version}"


def test_the_image_and_the_peers_run_the_versions_that_are_tested():
    tested = pins("dev")
    assert pins("service").items() <= tested.items()
    for peer in ("mlserver", "litserve"):
        assert {name: pins(peer)[name] for name in lines("step.in")} == {n: tested[n] for n in lines("step.in")}


def test_the_peers_have_all_that_the_step_imports():
    program = """
import sys
import benchmarks.peers.scans, sonoguide.transports.grpc.converters
for name, module in list(sys.modules.items()):
    if name.startswith("sonoguide."):
        print(open(module.__file__, encoding="utf-8").read().encode("ascii", "ignore").decode())
"""
    source = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, encoding="utf-8")
    imported = set(re.findall(r"(?m)^(?:from|import) (\w+)", source)) - {"sonoguide", *sys.stdlib_module_names}
    assert "onnxruntime" in imported
    providers = packages_distributions()
    for peer in ("mlserver", "litserve"):
        locked = pins(peer).keys()
        lacking = {name for name in imported if not locked & set(map(canonicalize_name, providers[name]))}
        assert not lacking, "add them to requirements/step.in"
