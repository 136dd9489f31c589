import os

# Tests run a process on each core, so BLAS's own threads would only fight them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
