import os
import sys

from harness import PYTHON_PATH

# The binding of the build under test, here and in every process that a test starts.
sys.path[:0] = PYTHON_PATH
os.environ["PYTHONPATH"] = os.pathsep.join(PYTHON_PATH)
os.environ["OMP_NUM_THREADS"] = "1"
