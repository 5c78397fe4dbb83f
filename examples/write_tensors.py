"""Write random tensors in the forms that ``kvloom attend`` and ``kvloom cosim pim-channel`` read.

python examples/write_tensors.py
"""

from pathlib import Path

import numpy as np

HEADS, KV_HEADS, TOKENS, DIM = 4, 2, 70, 64

normal = np.random.default_rng(1).normal
Path("build").mkdir(exist_ok=True)
np.savez(
    "build/layer.npz",
    q=normal(size=(HEADS, DIM)),
    k=normal(size=(KV_HEADS, TOKENS, DIM)),
    v=normal(size=(KV_HEADS, TOKENS, DIM)),
)
np.savez("build/gemv.npz", w=normal(size=(96, 80)), x=normal(size=(3, 80)))
print("wrote build/layer.npz and build/gemv.npz")
