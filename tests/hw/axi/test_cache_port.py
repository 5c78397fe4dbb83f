from amaranth.sim import Simulator

from kvloom.hw.axi.cache_port import CachePort
from kvloom.spec.accelerator import AcceleratorParams
from kvloom.spec.axi import MAX_WRITES


def test_a_read_waits_for_every_write_and_writes_wait_for_room():
    port = CachePort(AcceleratorParams(mesh="2x1", payload_bits=64))
    bus, memory = port.bus, port.memory

    async def slow_memory(ctx):
        for pin in (port.mapped.valid, port.mapped.payload.frame, port.frames):
            ctx.set(pin, 1)
        for pin in (memory.write.valid, bus.awready, bus.wready):
            ctx.set(pin, 1)
        await ctx.tick()
        ctx.set(memory.read.valid, 1)
        written = 0
        for _ in range(8 * MAX_WRITES):
            written += ctx.get(bus.awvalid)
            await ctx.tick()
        assert written == MAX_WRITES
        ctx.set(memory.write.valid, 0)
        ctx.set(bus.bvalid, 1)
        for _ in range(written):
            assert not ctx.get(memory.read.ready)
            await ctx.tick()
        ctx.set(bus.bvalid, 0)
        await ctx.tick().repeat(5)
        assert ctx.get(bus.arvalid)

    simulator = Simulator(port)
    simulator.add_clock(1e-8)
    simulator.add_testbench(slow_memory)
    simulator.run()
