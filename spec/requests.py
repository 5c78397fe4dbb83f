"""Which requests a command serves, and when they arrive."""

from typing import Literal

from kvloom.spec.params import Count, Params, param

MAX_DRAWN = 10_000_000


class RequestParams(Params):
    """The parameters of every command that takes ``--requests``."""

    requests: str = param("", "A request trace, dolly-creative-writing or dolly-general-qa")
    columns: str = param(
        "", "The trace's own headers, as prompt=NAME,output=NAME,arrival=NAME:UNIT"
    )
    max_requests: Count = param(
        0, "Use the first N requests, or draw N from a preset; 0 for all", ge=0, le=MAX_DRAWN
    )
    arrivals: Literal["auto", "trace", "poisson", "burst"] = param(
        "auto",
        "The trace's times, a Poisson process, or bursts. auto takes the trace's if it has any, "
        "else Poisson at arrival_rate, else one burst",
    )
    arrival_rate: float = param(
        0.0,
        "Mean arrival rate, to which a trace's own times are scaled; 0 leaves them as they are",
        unit="requests/s",
        ge=0,
        le=1e12,
    )
    burst_size: Count = param(0, "Requests that arrive together in a burst; 0 for all", ge=0)
    over_context: Literal["refuse", "truncate", "keep"] = param(
        "refuse", "What to do with a request that is longer than the model's trained context"
    )
