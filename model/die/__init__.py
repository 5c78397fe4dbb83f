"""Die profiles: a kernel goes in, and its time and energy come out."""
