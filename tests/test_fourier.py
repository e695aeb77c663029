"""DFT and STFT against NumPy, on both sides of the length from which they are FFTs."""

import numpy as np
import pytest

from onnx_text import assert_matches, model, normal, run


def as_parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], -1).astype(np.float32)


@pytest.mark.parametrize("length", [20, 64, 65, 97, 400])
def test_transforms_cut_or_pad_their_signals(target, length):
    graph = """(float[2,90,3,2] x, float[2,90,3,1] r) => (forward, back, half, real) {
        forward = DFT(x, n, axis) back = DFT<inverse=1>(x, n, axis)
        half = DFT<onesided=1>(r, n, axis) real = DFT<inverse=1, onesided=1>(x, n, axis) }"""
    x, r = normal(2, 90, 3, 2), normal(2, 90, 3, 1)
    z = x[..., 0] + 1j * x[..., 1]
    spectra = np.fft.fft(z, length, 1), np.fft.ifft(z, length, 1), np.fft.rfft(r[..., 0], length, 1)
    expected = [*map(as_parts, spectra), np.fft.irfft(z, length, 1)[..., None].astype(np.float32)]
    assert_matches(run(target, model(graph, n=length, axis=1), {"x": x, "r": r}), expected)


def test_a_real_signal_has_no_imaginary_part_at_either_end_of_its_spectrum(target):
    graph = "(float[1,2000,1] x) => (y) { y = STFT(x, step, window) }"
    proto = model(graph, step=160, window=np.hanning(400).astype(np.float32))
    [y] = run(target, proto, {"x": normal(1, 2000, 1)})
    assert not y[:, :, [0, -1], 1].any() and y[:, :, 1:-1].all()


def test_a_vocoder_can_take_the_phases_of_a_steady_signal(target):
    graph = """(float[1,100,1] x) => (y) { s = STFT(x, step, window)
        real, imaginary = Split<axis=3, num_outputs=2>(s) slope = Div(imaginary, real) y = Atan(slope) }"""
    proto = model(graph, step=5, window=np.hanning(21)[:-1].astype(np.float32))
    [y] = run(target, proto, {"x": np.full((1, 100, 1), 0.0290, np.float32)})
    assert np.isfinite(y).all()
