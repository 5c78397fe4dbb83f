"""What `generate` and `build` write for Vivado and for software."""

import math
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from kvloom.flows.generate import generate
from kvloom.flows.inputs.rtl import read_rtl
from kvloom.spec.axi import pim_view
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.tools import require_tool

STAND_INS = Path(__file__).with_name("vivado.tcl")
PIM = ChannelParams(lanes=2, groups=1, banks=2, rows=4, row_columns=8, max_context=16)
SMALL = dict(payload_bits=64, head_dim=8, contexts=1, root_slots=2, jobs=2, tags=2, bloom_bits=16)


def tclsh(*arguments):
    if not shutil.which("tclsh"):
        pytest.skip("needs tclsh")
    return subprocess.run(["tclsh", STAND_INS, *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    out = tmp_path_factory.mktemp("pim") / "a [folder] $x"
    return generate("pim-channel", PIM, out=out, prefix="left", part="xc7a200tsbg484-1")


def test_the_import_script_finds_every_module_and_port(generated):
    ran = tclsh(generated.axi.tcl)
    assert ran.stdout == "part xc7a200tsbg484-1\nsynthesised left_pim_channel_axi\n", ran.stderr


def test_the_top_and_its_template_lint(generated, tmp_path):
    axi, user = generated.axi, tmp_path / "user.v"
    lint = (
        "--lint-only",
        "-Wall",
        "../left_pim_channel.vlt",
        f"{axi.top}.vlt",
        "-f",
        axi.file_list,
    )
    require_tool("verilator").run(*lint, "--top-module", axi.top, cwd=axi.file_list.parent)
    user.write_text(f"module user(input aclk, aresetn);\n{axi.template.read_text()}endmodule\n")
    said = require_tool("iverilog").run("-g2012", "-Wportbind", "-t", "null", user, *axi.verilog)
    assert "warning" not in said.stdout


def test_the_header_is_c_and_agrees_with_the_register_map(generated, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    axi = generated.axi
    listed = re.findall(r"\| `(0x\w\w)` \| `(\w+)`", axi.register_map.read_text())
    assert len(listed) == len(pim_view(PIM).registers)
    checks = (
        f'_Static_assert({axi.top.upper()}_{n.upper()}_OFFSET == {at}, "");' for at, n in listed
    )
    (tmp_path / "use.c").write_text("\n".join([f'#include "{axi.header}"', *checks]))
    flags = ("-std=c11", "-Wall", "-Wextra", "-Werror", "-pedantic", "-fsyntax-only")
    subprocess.run(["cc", *flags, tmp_path / "use.c"], check=True)


def test_cosim_reads_the_core_alone_from_that_folder(generated):
    rtl, files = read_rtl(generated.manifest.parent, None, default_top="")
    assert (rtl.top, files) == ("left_pim_channel", generated.verilog)


def test_a_part_is_only_a_name(kvloom):
    ran = kvloom("generate", "fabric", "--part", "x; exec rm")
    assert (ran.status, Path("build").exists()) == (2, False)
    assert "Vivado part name" in ran.err


def project(kvloom, board, *words):
    settings = [word for item in SMALL.items() for word in ("--set", "{}={}".format(*item))]
    return Path(kvloom("build", board, *settings, *words, "--json").json["project"])


def complaint(script, old, new, file=None):
    """What the stand-ins say of a project with one change."""
    shutil.rmtree(script.with_name("vivado"), ignore_errors=True)
    file = file or script
    good = file.read_text()
    assert old in good
    file.write_text(good.replace(old, new))
    said = tclsh(script).stderr
    file.write_text(good)
    return said


@pytest.mark.parametrize("mesh", ["3x1", pytest.param("8x8", marks=pytest.mark.long)])
def test_each_tile_is_on_the_hbm_port_at_which_the_driver_starts_its_share(kvloom, mesh):
    script, tiles = project(kvloom, "u280", "--mesh", mesh), math.prod(map(int, mesh.split("x")))
    ports = " ".join(f"{tile * (8 << 30) // tiles >> 28:02}" for tile in range(tiles))
    ran = tclsh(script)
    assert ran.stdout == f"part xcu280-fsvh2892-2L-e\n{ports}\n", ran.stderr
    assert tclsh(script, "bitstream").stdout == "opened\nlaunched\n"


def test_the_stand_ins_catch_faults_in_the_u280_project(kvloom):
    script = project(kvloom, "u280", "--mesh", "3x1")
    three_clocks = "FREQ 250 CLKOUT3_REQUESTED_OUT_FREQ 400"
    for old, new, said in (
        ("core/s_axis_command", "core/s_axis_commands", "no pin"),
        ("bus core/m_axis_result", "# ", "m_axis_result is not connected"),
        ("wire core/irq", "# ", "irq is not connected"),
        ("pcie_perstn", "perstn", "no port pcie_perstn"),
        ("place pcie/M_AXI_LITE probed", "# ", "nothing answers the XDMA driver at 0x2000"),
        (" [file join $here debug_hub.xdc]", "", "the debug hub has no clock"),
        ("FREQ 400", three_clocks, "one MMCM cannot make 250 400 100 MHz"),
    ):
        assert said in complaint(script, old, new)
    top = script.parent / "rtl/axi/meshkv_axi.v"
    assert "does not declare" in complaint(script, "SUPPORTS_NARROW_BURST 0, ", "", top)

    # That run failed, and left half a project.
    good = script.read_text()
    script.write_text(good.replace("create_project -force", "create_project"))
    assert "already exists" in tclsh(script).stderr
    script.write_text(good)
    assert tclsh(script).returncode == 0
    assert (
        "for another core"
        in tclsh(project(kvloom, "u280", "--mesh", "3x1", "--set", "layers=2")).stderr
    )


def test_the_kv260_project_and_its_overlay_agree(kvloom):
    script = project(kvloom, "kv260")
    ran = tclsh(script, "bitstream")
    assert ran.stdout == "part xck26-sfvc784-2LV-c\nHP0 HP1 HP2 HP3\nlaunched\n", ran.stderr
    assert "has no clock" in complaint(script, "wire core_clock/clk_out1 ps/saxihp2", "# ")
    if not shutil.which("dtc"):
        pytest.skip("needs dtc")
    firmware = script.with_name("firmware")
    subprocess.run(["dtc", "-@", "-o", "meshkv.dtbo", "meshkv.dtso"], cwd=firmware, check=True)

    def value(kind, node, name):
        command = ["fdtget", "-t", kind, firmware / "meshkv.dtbo", node, name]
        return subprocess.check_output(command, text=True).split()

    assert (firmware / value("s", "/fragment@0/__overlay__", "firmware-name")[0]).exists()
    address = value("x", "/fragment@1/__overlay__/meshkv", "reg")[1]
    assert f"core/s_axi_control 0x{address} 4K" in script.read_text()
    size = value("u", "/fragment@1/__overlay__/meshkv_cache", "size")[0]
    assert f"MEMORY_BYTES {size}u" in (script.parent / "rtl/axi/meshkv_axi.h").read_text()


@pytest.mark.parametrize("board", ["u280", "kv260"])
def test_a_cache_beyond_the_memory_is_refused(kvloom, board):
    ran = kvloom("build", board, "--model", "llama-2-7b", "--set", "context=32k")
    assert (ran.status, Path("build").exists()) == (2, False)
    assert "spans 16." in ran.err
