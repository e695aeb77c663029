"""Time tree ensembles of 500 trees on `cpu` beside ONNX Runtime, as scikit-learn's converter exports them.

Fails if a label differs, or a score by more than 1e-4.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
import skl2onnx
from sklearn import datasets, ensemble

from benches.programs import compiled, outputs, parse

TREES, TRAINED, BATCHES = 500, 4000, (1, 100, 5000)


def milliseconds(run: Callable[[], object]) -> float:
    """The mean over about a tenth of a second."""
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.1:
        run()
        count += 1
    return 1e3 * elapsed / count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7, help="turns that each side takes")
    options = parser.parse_args()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")

    x, y = datasets.make_classification(
        TRAINED + max(BATCHES), 30, n_informative=12, n_classes=3, random_state=0
    )
    x = x.astype(np.float32)
    estimators = {
        "random forest": (ensemble.RandomForestClassifier(TREES, random_state=0), {"zipmap": False}),
        "boosting": (
            ensemble.GradientBoostingRegressor(n_estimators=TREES, max_depth=6, max_features=5),
            None,
        ),
    }
    print(f"{'Median ms':16}{'rows':>6}{'ours':>10}{'ONNX Runtime':>14}")
    for name, (estimator, exporting) in estimators.items():
        proto = skl2onnx.to_onnx(estimator.fit(x[:TRAINED], y[:TRAINED]), x[:1], options=exporting)
        program = compiled(
            parse(proto, default_dyn_dim_value=(1, max(BATCHES))), "cpu", threads=options.threads
        )
        peer = onnxruntime.InferenceSession(proto.SerializeToString(), settings)
        for rows in BATCHES:
            feeds = {"X": x[TRAINED:][:rows]}
            ours, theirs = outputs(program, feeds), peer.run(None, feeds)
            # Where two classes tie, the order of a sum decides the label.
            is_clear = np.diff(np.sort(theirs[-1])[:, -2:]).min(1, initial=1) > 1e-4
            if not all(
                np.allclose(a[is_clear], b[is_clear], atol=1e-4) for a, b in zip(ours, theirs, strict=True)
            ):
                print(f"FAILED: {name} differs from ONNX Runtime")
                return 1
            runs = [partial(program.run, feeds), partial(peer.run, None, feeds)]
            turns = [[milliseconds(run) for run in runs] for _ in range(options.rounds)]
            own, other = map(statistics.median, zip(*turns, strict=True))
            print(f"{name:16}{rows:6}{own:10.3f}{other:14.3f}", flush=True)
    return 0
