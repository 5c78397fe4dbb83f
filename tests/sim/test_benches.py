"""What every built-in bench promises, checked on its twin alone."""

import numpy as np
import pytest

from kvloom.flows.designs.table import DESIGNS
from kvloom.sim.coverage.points import cover_points
from kvloom.sim.frame import Frame, Wire
from kvloom.sim.harness.packing import Packing
from kvloom.sim.harness.record import Recording
from kvloom.spec.errors import InputError

each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
SLOW = ("pad", "tile", "meshkv-axi")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.long] * (name in SLOW)) for name in DESIGNS]
)
def test_the_default_run_reaches_every_cover_point(name):
    design = DESIGNS[name]
    assert_covers(design.bench(design.params(), 1), design.cycles)


def test_a_short_run_of_a_small_tile_does_too():
    design = DESIGNS["tile"]
    assert_covers(design.bench(design.params.of(design.small), 1), 12_000)


def assert_covers(bench, cycles):
    recording = Recording(bench, cycles)
    resets = [batch.inputs[batch.resets] for batch in recording]
    assert recording.failure is None
    points = cover_points(bench)
    assert len(points) >= 5
    assert [point.name for point in points if not point.reached] == []
    assert np.count_nonzero(np.vstack(resets).any(axis=1)) >= 3


@each_design
def test_predict_needs_nothing_but_the_inputs(design):
    params = design.params.of(design.small)
    directed = design.bench(params, 99)
    directed.reset()
    for batch in Recording(design.bench(params, 2), 600, seed=2):
        predicted = np.zeros_like(batch.golden)
        for row, reset in enumerate(batch.resets):
            directed.inputs.words[:] = batch.inputs[row]
            directed.predict()
            if reset:
                directed.reset()
            else:
                predicted[row] = directed.outputs.words
        Packing(directed.outputs).mask(predicted)
        assert np.array_equal(predicted, batch.golden)


@pytest.mark.parametrize("value", [8, -1, 1 << 70])
def test_a_value_that_does_not_fit_names_its_wire(value):
    frame = Frame([Wire("tag", 3)])
    with pytest.raises(InputError, match="does not fit the wire tag, which has 3 bits"):
        frame["tag"] = value
    assert frame["tag"] == 0


def test_so_does_one_that_compiled_code_put_there(toy):
    class Careless(toy.bench):
        def step(self):
            super().step()
            self.inputs.words[0] = 2

    with pytest.raises(InputError, match="0x2 does not fit the wire i_valid"):
        list(Recording(Careless(toy.params(), 1), 10))


def test_a_directed_test_cannot_take_a_twin_out_of_its_arrays():
    design = DESIGNS["mac"]
    bench = design.bench(design.params(contexts=3), 1)
    bench.inputs["query_valid"], bench.inputs["query_context"] = 1, 3
    with pytest.raises(InputError, match="query_context is 3, and this design has only 3"):
        bench.predict()
