"""Freeze Keras's MobileNetV2, and check that each host target gives TensorFlow's own output for it."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

TOLERANCE = 1e-4


def seeded_network(images: tf.Tensor) -> tf.keras.Model:
    """Each normalisation takes the statistics of `images`, or no signal would reach the end."""
    tf.keras.utils.set_random_seed(0)
    network = tf.keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    for layer in network.layers:
        if isinstance(layer, tf.keras.layers.BatchNormalization):
            layer.momentum = 0.0
    network(images, training=True)
    return network


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    random = np.random.default_rng(0)
    images = (random.standard_normal((8, 224, 224, 3)) + random.standard_normal((8, 1, 1, 3))).astype(
        np.float32
    )
    network = seeded_network(images)
    signature = tf.TensorSpec([2, 224, 224, 3], tf.float32, "image")
    frozen = convert_variables_to_constants_v2(tf.function(network).get_concrete_function(signature))
    (expected,) = (result.numpy() for result in frozen(tf.constant(images[:2])))
    largest, errors = np.abs(expected).max(), []
    contrast = np.abs(expected[0] - expected[1]).max() / largest
    print(f"The two images' outputs differ by {contrast:.2f} of the largest")
    with tempfile.TemporaryDirectory() as folder:
        model, given, results = (Path(folder) / name for name in ("model.pb", "image.npy", "result.npy"))
        model.write_bytes(frozen.graph.as_graph_def().SerializeToString())
        # The program takes its images as NCHW.
        np.save(given, images[:2].transpose(0, 3, 1, 2))
        for target in ("ref", "cpu"):
            flags = [
                f"--{target}",
                "--inputs",
                str(given),
                "--save-outputs",
                str(results),
                "--log-level",
                "warn",
            ]
            subprocess.run(["migraphx-driver", "run", model, *flags], stdout=subprocess.DEVNULL, check=True)
            errors.append(np.abs(np.load(results) - expected).max() / largest)
            print(f"{target}: error {errors[-1]:.1e} of the largest output")
    return 0 if all(error <= TOLERANCE for error in errors) else 1
