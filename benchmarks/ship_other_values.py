"""Extract the features that built-in workloads ship at other values than their defaults.

python benchmarks/ship_other_values.py [WORKLOAD]...

A parameter is listed here if, at some value, a kernel's time from rescaled features is more
than a quarter away from its time from extracted ones.
"""

import sys

from hetsim.core.files import write_record
from hetsim.core.workload.files import load_workload
from hetsim.kernel_costs.shipped_features import OTHER_VALUES, OtherValues
from hetsim.studies.features import features

VALUES = {
    "cg": {"cols": (32, 256)},
    "conv2d": {"cols": (16, 64, 512)},
    "conv3d": {"cols": (8, 16, 32)},
    "histogram": {"bins": (16, 1024, 1 << 20)},
    "kmeans": {"features": (4,), "clusters": (2, 32)},
    "mandelbrot": {"limit": (2, 8, 32)},
    "matmul": {"cols": (16, 64), "depth": (16, 64)},
    "mlp": {"batch": (512, 2048, 1 << 17)},
    "softmax": {"cols": (8, 64, 256)},
    "winograd": {"cols": (16, 64, 512)},
}

if __name__ == "__main__":
    for name in sys.argv[1:] or VALUES:
        found = {
            param: [features(name, params={param: value}, refresh=True) for value in values]
            for param, values in VALUES[name].items()
        }
        file = load_workload(name).origin.with_name(OTHER_VALUES)
        write_record(file, OtherValues(found))
        print(file, flush=True)
