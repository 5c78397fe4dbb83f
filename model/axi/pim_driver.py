"""The driver for ``pim-channel``'s AXI top."""

import numpy as np

from kvloom.model.axi.beats import to_beats
from kvloom.model.axi.driver import Driver, Link
from kvloom.model.pim.layout import Tensors, lay_out
from kvloom.model.pim.records import pack
from kvloom.spec.axi import pim_view
from kvloom.spec.pim.channel import ChannelParams
from kvloom.spec.pim.commands import STEP


class PimDriver(Driver):
    def __init__(self, link: Link, params: ChannelParams) -> None:
        super().__init__(link, pim_view(params))
        self.params = params

    def compute(self, tensors: Tensors, *, first_row: int = 0, fill: bool = True) -> np.ndarray:
        """Run a GEMV or attention. Leave out the ``fill`` if the banks hold the matrices."""
        p, size = self.params, self.view.constants
        job = lay_out(p, tensors, first_row=first_row)
        for unit, columns in enumerate(job.image if fill else ()):
            address = unit * size["unit_bytes"] + job.address * size["column_bytes"]
            self.link.store(address, columns.astype("<u2").tobytes())
        self["packet_results"] = len(job.places)
        send = {
            "s_axis_step": to_beats((pack(STEP, step) for step in job.program), size["step_bytes"]),
            "s_axis_operand": job.operands.astype("<u2").tobytes(),
        }
        received = self.link.transfer(
            send, {"m_axis_result": len(job.places) * size["result_bytes"]}
        )
        self.wait()
        results = np.frombuffer(received["m_axis_result"], "<u4")
        return job.answer(list(results.reshape(-1, p.pseudo_channels, p.lanes)))
