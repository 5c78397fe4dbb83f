"""The channel-dependency check, on real meshes and on meshes whose Verilog is edited."""

import re

import pytest

from kvloom.flows.generate import generate
from kvloom.flows.prove import prove

NARROW = {"payload_bits": 64, "tag_bits": 8, "depth": 1, "dedup": False}


def edited_mesh(folder, file, edit):
    generate("mesh", NARROW | {"mesh": "2x2"}, out=folder)
    good = (folder / file).read_text()
    assert edit(good) != good
    (folder / file).write_text(edit(good))
    return {
        each.name: each for each in prove("mesh", rtl=folder, only=["acyclic", "reach"]).properties
    }


def test_a_turn_from_column_into_row_makes_a_cycle(tmp_path):
    def allow_every_turn(text):
        pin = r"((north|south)_buffer \(.*?\.route\()"
        return re.sub(pin, r"\g<1>5'b00110 | ", text, flags=re.DOTALL)

    found = edited_mesh(tmp_path, "router.v", allow_every_turn)["mesh.acyclic"]
    assert found.status == "failed"
    loop = found.detail.removeprefix("a cycle: ").split(" > ")
    assert loop[0] == loop[-1]
    assert {channel.split()[1] for channel in loop} == set("0123")


def test_a_router_with_the_wrong_coordinates_misdelivers(tmp_path):
    found = edited_mesh(
        tmp_path, "mesh.v", lambda text: re.sub(r"(\.x\(|_x = )1'h1", r"\g<1>1'h0", text, count=1)
    )
    assert found["mesh.reach"].status == "failed"


@pytest.mark.long
@pytest.mark.parametrize("mesh", ["1x1", "2x1", "1x4", "5x3", "8x8", "16x16"])
def test_meshes_cannot_deadlock(mesh):
    assert [each.status for each in prove("mesh", {"mesh": mesh}).properties] == ["proved"] * 3
