from amaranth.sim import Simulator

from kvloom.hw.axi.memory import MAX_WRITES, MemoryPort
from kvloom.spec.fabric import FabricParams


def test_a_read_waits_for_every_write_and_writes_wait_for_room():
    port = MemoryPort(FabricParams(mesh="2x1", payload_bits=64), writes=True)
    bus = port.bus

    async def slow_memory(ctx):
        for pin in (port.write.valid, bus.awready, bus.wready):
            ctx.set(pin, 1)
        await ctx.tick()
        ctx.set(port.memory.read.valid, 1)
        written = 0
        for _ in range(4 * MAX_WRITES):
            written += ctx.get(bus.awvalid)
            await ctx.tick()
        assert written == MAX_WRITES
        ctx.set(port.write.valid, 0)
        ctx.set(bus.bvalid, 1)
        for _ in range(written):
            await ctx.tick()
            assert not ctx.get(bus.arvalid)
        ctx.set(bus.bvalid, 0)
        await ctx.tick()
        assert ctx.get(bus.arvalid)

    simulator = Simulator(port)
    simulator.add_clock(1e-8)
    simulator.add_testbench(slow_memory)
    simulator.run()
