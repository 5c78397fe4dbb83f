"""Arrival times for requests that have none, or at another rate."""

from dataclasses import replace

import numpy as np

from kvloom.model.workload.requests import Requests
from kvloom.spec.errors import InputError
from kvloom.spec.requests import RequestParams


def with_arrivals(requests: Requests, params: RequestParams, seed: int) -> Requests:
    kind, rate, count = params.arrivals, params.arrival_rate, len(requests)
    if kind == "auto":
        untimed = "poisson" if rate and not params.burst_size else "burst"
        kind = "trace" if requests.timed and not params.burst_size else untimed
    if kind == "trace":
        return _from_trace(requests, params)
    size = 1 if kind == "poisson" else min(params.burst_size or count, count)
    if size < count and not rate:
        raise InputError(f"{kind} arrivals need --arrival-rate, in requests per second")
    if size == count:
        times, how = np.zeros(count), "all arrive at once"
    elif kind == "poisson":
        gaps = np.random.default_rng([seed, 1]).exponential(1 / rate, count)
        times, how = np.cumsum(gaps) - gaps[0], f"arrive as a Poisson process at {rate:g}/s"
    else:
        times = np.arange(count) // size * (size / rate)
        how = f"arrive in bursts of {size:,}, every {size / rate:g} s"
    return replace(requests, arrival_s=times, timed=True).noting(f"the requests {how}")


def _from_trace(requests: Requests, params: RequestParams) -> Requests:
    if not requests.timed:
        raise InputError(
            f"{params.requests} has no arrival times; name their column with --columns "
            "arrival=NAME, or use --arrivals poisson or burst"
        )
    times = requests.arrival_s - requests.arrival_s[0]
    if not params.arrival_rate or len(requests) == 1:
        return replace(requests, arrival_s=times)
    if not times[-1]:
        raise InputError(
            f"every request of {params.requests} arrives at once, so their times cannot be scaled "
            "to a rate; use --arrivals poisson"
        )
    factor = (len(requests) - 1) / params.arrival_rate / times[-1]
    note = f"arrival times are multiplied by {factor:.4g}, for {params.arrival_rate:g} requests/s"
    return replace(requests, arrival_s=times * factor).noting(note)
