import numpy as np
import pytest

from kvloom.model.die.profile import Die
from kvloom.model.wafer.layout import Link, Wafer
from kvloom.model.wafer.resources import (
    EAST,
    NORTH,
    SOUTH,
    WEST,
    allocate,
    compute,
    idle_resources,
    release,
    transfer,
    transfer_energy_j,
)
from kvloom.spec.params import Size

DIE = Die(name="d", memory_bytes=1000, peak_flops=1, memory_bandwidth=100, byte_energy_j=0.5)


def mesh(transfer_cost=True, **changes):
    wafer = Wafer(**{"size": Size(3, 3), "dies": (DIE,), "link": Link(10, 0.25, 1.0)} | changes)
    return idle_resources(wafer, transfer_cost=transfer_cost)


def test_routes_go_along_x_and_then_y():
    wafer = mesh()
    assert transfer(wafer, 0, 5, 100.0, 0.0) == (0, 10 + 3 * 0.25)
    transfer(wafer, 7, 3, 100.0, 0.0)
    used = np.argwhere(wafer.links["bytes"]).tolist()
    assert used == [[0, EAST], [1, EAST], [2, SOUTH], [6, NORTH], [7, WEST]]
    assert transfer_energy_j(wafer) == 5 * 100 * 1.0 + 4 * 100 * 0.5


def test_transfers_queue_on_a_shared_link_but_not_in_opposite_directions():
    wafer = mesh(size=Size(4, 1))
    transfer(wafer, 0, 2, 100.0, 0.0)
    assert transfer(wafer, 3, 1, 100.0, 0.0)[0] == 0
    assert transfer(wafer, 1, 3, 100.0, 0.0)[0] == 10


def test_transfers_queue_on_a_memory_port():
    wafer = mesh()
    transfer(wafer, 4, 3, 100.0, 0.0)
    assert transfer(wafer, 4, 5, 100.0, 0.0)[0] == 1


def test_serving_a_transfer_delays_the_running_kernel():
    wafer = mesh()
    assert compute(wafer, 0, 0.0, 5.0) == 0
    transfer(wafer, 0, 1, 200.0, 1.0)
    assert wafer.dies["busy_until_s"][0] == 5 + 2
    assert compute(wafer, 0, 0.0, 1.0) == 7
    transfer(wafer, 0, 3, 200.0, 50.0)
    assert wafer.dies["delayed_s"][0] == 2


def test_chained_wafers_cross_by_the_edge_link():
    wafer = mesh(size=Size(2, 1), wafers=2, edge_link=Link(1))
    assert transfer(wafer, 0, 1, 10.0, 0.0)[1] == 1.25
    assert transfer(wafer, 3, 0, 10.0, 100.0)[1] == 100 + 10 + 2 * 0.25


def test_free_transfers_are_counted_and_take_no_time():
    wafer = mesh(transfer_cost=False)
    assert transfer(wafer, 0, 8, 100.0, 3.0) == (3, 3)
    assert wafer.links["bytes"].sum() == 400


def test_memory_is_exact_and_dies_may_differ():
    wafer = mesh(dies=(DIE, DIE.model_copy(update={"memory_bytes": 10})))
    assert allocate(wafer, 0, 1000)
    assert not allocate(wafer, 0, 1)
    assert not allocate(wafer, 1, 11)
    release(wafer, 0, 400)
    assert (wafer.dies["used"][0], wafer.dies["peak"][0]) == pytest.approx((600, 1000), abs=0)
