"""The same parameters mean the same accelerator in every command."""

import pytest

from kvloom.flows.designs.resolve import resolve
from kvloom.flows.meshkv import meshkv
from kvloom.model.meshkv.host import Host
from kvloom.spec.accelerator import FABRICS, AcceleratorParams
from kvloom.spec.attend import AttendParams
from kvloom.spec.build import MeshkvBoardParams, VivadoParams
from kvloom.spec.characterise import CharacteriseParams
from kvloom.spec.errors import InputError
from kvloom.spec.fabric import HEAD_MAPS, FabricParams
from kvloom.spec.meshkv import MeshkvParams
from kvloom.spec.run import RunParams

SIZE = {"mesh": "2x2", "context": 64}
FABRIC_CHOICES = [{}, *({"fabric": name} for name in FABRICS), {"placement": "paper"}]


def generated(design, given, model=None):
    """What generate, cosim, synth and prove all build."""
    return resolve(design, given, model=model)[1].model_dump()


@pytest.mark.parametrize("given", FABRIC_CHOICES, ids=str)
def test_attend_build_and_characterise_get_the_generated_hardware(given):
    for params in (
        AttendParams.of(given, {"tensors": "qkv.npz"}),
        VivadoParams.of(given),
        MeshkvBoardParams.of(given),
    ):
        assert params.part(AcceleratorParams).model_dump() == generated("meshkv", given)
    die = CharacteriseParams.of(given, {"kind": "meshkv"}).accelerator
    assert die.part(AcceleratorParams).model_dump() == generated(
        "meshkv", {"fabric": "near", "seats": die.seats} | given
    )


@pytest.mark.parametrize("given", [*FABRIC_CHOICES, {"batch": 8}], ids=str)
def test_meshkv_simulates_the_generated_hardware(given):
    simulated = meshkv(MeshkvParams.of(SIZE, given, {"model": "gpt2"})).params
    expected = generated("meshkv", SIZE | given, "gpt2")
    assert simulated.part(AcceleratorParams).model_dump() == expected


def test_a_sweep_simulates_the_generated_hardware(kvloom, tmp_path):
    (tmp_path / "s.toml").write_text(
        'command = "meshkv"\n[fixed]\nmodel = "gpt2"\nmesh = "2x2"\ncontext = 256\n'
        "[grid]\nbatch = [1]\n"
    )
    ran = kvloom("sweep", "s.toml", "--json", "--out", "swept")
    assert ran.status == 0, ran.err
    hardware = generated("meshkv", {"mesh": "2x2", "context": 256}, "gpt2")
    cycles = meshkv(MeshkvParams.of(hardware, {"model": "gpt2"})).cycles
    assert f",{cycles}," in (tmp_path / "swept" / "points.csv").read_text()


def test_run_checks_the_fabric_of_the_generated_accelerator():
    checked = RunParams(model="gpt2").part(FabricParams).model_dump()
    assert checked == generated("fabric", {})
    assert checked.items() <= generated("meshkv", {}).items()


def test_meshkv_differs_by_default_only_in_the_size_of_the_problem():
    ours = MeshkvParams(model="gpt2").model_dump()
    assert {k for k, v in generated("meshkv", {}).items() if ours[k] != v} == {
        "mesh",
        "context",
        "task_tokens",
    }


def test_naming_a_default_changes_nothing():
    default = generated("meshkv", {})
    assert all(generated("meshkv", {name: value}) == default for name, value in default.items())


@pytest.mark.parametrize("given", [*({"head_map": m} for m in HEAD_MAPS), {"fabric": "near"}])
def test_roots_get_just_enough_slots(given):
    params = AcceleratorParams.of(given, {"mesh": "3x2", "batch": 7, "context": 64})
    assert Host(params).attention(0, 64).returns
    with pytest.raises(InputError, match="root_slots"):
        Host(params.replace(root_slots=params.root_slots - 1)).attention(0, 64)
