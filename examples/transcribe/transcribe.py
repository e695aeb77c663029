"""Print what is said in a sound file, with a Whisper model that Optimum has exported.

pip install librosa transformers
optimum-cli export onnx --model openai/whisper-tiny whisper
python transcribe.py whisper speech.wav
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import migraphx


def transcribe(model: migraphx.generator, settings: dict[str, Any], features: Any) -> Iterator[str]:
    """Yields the text of 30 seconds of sound, given as a log-mel spectrogram."""
    sequence, prompt = model.sequence(), [settings["decoder_start_token_id"]]
    sequence.set_inputs({"input_features": features})
    if settings.get("is_multilingual"):
        scores = next(sequence.stream(prompt, max_new_tokens=1, keep_logits=True)).logits
        prompt += [
            max(settings["lang_to_id"].values(), key=scores.__getitem__),
            settings["task_to_id"]["transcribe"],
        ]
    return (token.text for token in sequence.stream([*prompt, settings["no_timestamps_token_id"]]))


def main() -> None:
    import librosa
    from transformers import WhisperFeatureExtractor

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("sound", type=Path)
    options = parser.parse_args()
    model = migraphx.generator(options.folder)
    settings = json.loads((options.folder / "generation_config.json").read_bytes())
    extractor = WhisperFeatureExtractor.from_pretrained(options.folder)
    sound, rate = librosa.load(options.sound, sr=extractor.sampling_rate)
    for start in range(0, len(sound), extractor.n_samples):
        part = extractor(sound[start : start + extractor.n_samples], sampling_rate=rate, return_tensors="np")
        for text in transcribe(model, settings, part.input_features):
            print(text, end="", flush=True)
    print()


if __name__ == "__main__":
    main()
