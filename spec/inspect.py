"""The parameters of ``kvloom inspect``."""

from kvloom.spec.params import Params, param


class InspectParams(Params):
    file: str = param(..., "A model, a request trace or a waveform", min_length=1)
    columns: str = param("", "A trace's own headers, as prompt=NAME,output=NAME,arrival=NAME:UNIT")
    model: str = param("", "Count a trace's requests that are longer than this model's context")
