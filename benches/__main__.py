"""usage: python -m benches NAME [OPTIONS]

A benchmark measures the `migraphx` package and the `migraphx-driver` that it finds on PYTHONPATH and PATH.
`NAME --help` gives its options. The names are:
"""

import importlib
import sys

COMMANDS = {
    "cpu": "cpu.networks",
    "zoo": "cpu.zoo",
    "operators": "cpu.operators",
    "published": "cpu.published",
    "scaling": "cpu.scaling",
    "server": "cpu.server",
    "trees": "cpu.trees",
    "dynamic": "cpu.dynamic",
    "generation": "cpu.generation",
    "quantization": "cpu.quantization",
    "precision": "cpu.precision",
    "gpu": "gpu.networks",
    "gpu-zoo": "gpu.zoo",
    "gpu-float": "gpu.floats",
    "gpu-floors": "gpu.floors",
    "gpu-sizes": "gpu.sizes",
    "gpu-generation": "gpu.generation",
    "gpu-runtime": "gpu.runtime",
    "detectors": "gpu.detectors",
    "interface": "interface.costs",
    "serving": "interface.serving",
    "defaults": "correctness.defaults",
    "packages": "correctness.packages",
    "layers": "correctness.layers",
    "tensorflow": "correctness.keras_mobilenet",
    "export": "models.export",
    "export-open": "models.open_export",
    "export-zoo": "models.zoo_export",
    "export-server": "models.server_export",
    "export-weightless": "models.weightless",
}


def main() -> int:
    name = sys.argv[1] if len(sys.argv) > 1 else ""
    if name not in COMMANDS:
        print(__doc__, *COMMANDS, sep="\n  ", file=sys.stderr)
        return 2
    sys.argv[:2] = [f"benches {name}"]
    # Each needs other packages, so only the chosen one is imported.
    status: int | None = importlib.import_module(f"benches.{COMMANDS[name]}").main()
    return status or 0


if __name__ == "__main__":
    sys.exit(main())
