"""The C driver of ``meshkv_axi``. Its sizes come from the top's header, so it is only renamed."""

import re
from pathlib import Path

FOLDER = "driver"
_SOURCES = Path(__file__).with_name(FOLDER)


def driver_files(core: str, out: Path, *, has_weights: bool) -> dict[Path, str]:
    """``core`` is the core's module, whose name then starts every name in the driver."""

    def renamed(text: str) -> str:
        text = re.sub(r"(?<![a-z_])meshkv", core, text)
        return re.sub(r"\bMESHKV", core.upper(), text)

    return {
        out / FOLDER / renamed(source.name): renamed(source.read_text(encoding="utf-8"))
        for source in sorted(_SOURCES.iterdir())
        if has_weights or source.stem != "meshkv_text"
    }
