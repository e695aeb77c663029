"""Three published packages give their usual results with our session in place of ONNX Runtime's."""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import magika
import numpy as np
import onnxruntime
import piper
import silero_vad
import torch
from huggingface_hub import hf_hub_download

import migraphx
from benches.cpu.networks import TOLERANCE, checked_error
from benches.cpu.zoo import AUDIO_TOLERANCE
from benches.models.catalog import Array

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
TEXT = "The train to the coast leaves at nine. Please keep your ticket."
VOICE_RATE, DETECTOR_RATE = 22050, 16000
ROOT = Path(__file__).parents[2]


def speak() -> list[Array]:
    """The waveform of each sentence. Without noise the voice is deterministic."""
    model, config = (hf_hub_download("rhasspy/piper-voices", file) for file in (VOICE, f"{VOICE}.json"))
    settings = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return [
        part.audio_float_array for part in piper.PiperVoice.load(model, config).synthesize(TEXT, settings)
    ]


def find_speech(sentences: list[Array]) -> list[Array]:
    """Where the sentences lie between seconds of silence, and the probability of speech in each frame."""
    wave = np.concatenate([np.pad(sentence, VOICE_RATE) for sentence in sentences])
    times = np.arange(0, len(wave), VOICE_RATE / DETECTOR_RATE)
    audio = torch.from_numpy(np.interp(times, np.arange(len(wave)), wave).astype(np.float32))
    detector = silero_vad.load_silero_vad(onnx=True)
    spans = [[span["start"], span["end"]] for span in silero_vad.get_speech_timestamps(audio, detector)]
    if len(spans) < len(sentences):
        raise RuntimeError(f"{len(sentences)} sentences gave the spans {spans}")
    return [np.array(spans), detector.audio_forward(audio, DETECTOR_RATE).numpy()]


def identify_files() -> list[Array]:
    """The kind of some of this repository's files, as the bytes of its label, and its score."""
    names = ["README.md", "Cargo.toml", "scripts/bench", "benches/programs.py", "src/engine/src/session.rs"]
    found = magika.Magika().identify_paths([ROOT / name for name in names])
    labels = " ".join(result.output.label for result in found)
    return [np.array([*labels.encode()]), np.array([result.score for result in found])]


def compare(name: str, use: Callable[[], list[Array]], tolerance: float = TOLERANCE) -> list[Array]:
    expected = use()
    with mock.patch.object(onnxruntime, "InferenceSession", side_effect=migraphx.InferenceSession) as ours:
        actual = use()
    ours.assert_called()
    print(f"{name}: differs by {checked_error(name, actual, expected, tolerance):.1e} of the largest value")
    return expected


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    sentences = compare("piper-tts", speak, AUDIO_TOLERANCE["piper"])
    compare("silero-vad", partial(find_speech, sentences))
    compare("magika", identify_files)
