"""Processing-in-memory hardware: bank FPUs, an HBM3 channel and the PAPI scheduler."""
