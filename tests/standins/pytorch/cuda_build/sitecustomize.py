"""A CUDA build of PyTorch loads NVIDIA's CUPTI, and the tracer takes the one that came first."""

import ctypes
import os

ctypes.CDLL(os.environ["STANDIN_CUPTI_LIBRARY"])
