"""Real inputs for calibration and for measuring accuracy: photographs, English prose and rendered lines of it.

    python benchmarks/samples.py [NAME...]

Writes $CORPUS/NAME.calibration/ and $CORPUS/NAME.test/, each with 32 feeds as .npz files. The two share no
photograph and no paragraph. The photographs come with scikit-image, and the prose is Python's own help text.
It needs the packages of `export-requirements.txt`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import skimage.data
from corpus import CORPUS, Feed
from PIL import Image, ImageDraw, ImageFont

COUNT = 32
PHOTOS = (
    ["astronaut.png", "coffee.png", "rocket.jpg", "brick.png", "coins.png"],
    ["chelsea.png", "motorcycle_left.png", "camera.png", "grass.png", "clock_motion.png"],
)
WORDS = " ".join(topics[name] for name in sorted(topics)).split()
#: Makes a feed for the calibration half (0) or the test half (1).
Sampler = Callable[[np.random.Generator, int], Feed]


def planes(image: Image.Image, mean: object = 0.5, deviation: object = 0.5) -> np.ndarray:
    pixels = (np.asarray(image.convert("RGB")) / 255 - np.array(mean)) / np.array(deviation)
    return pixels.transpose(2, 0, 1)[None].astype(np.float32)


def prose(random: np.random.Generator, half: int, words: int) -> str:
    start = half * len(WORDS) // 2 + random.integers(len(WORDS) // 2 - words)
    return " ".join(WORDS[start : start + words])


def photo(mean: object = (0.485, 0.456, 0.406), deviation: object = (0.229, 0.224, 0.225)) -> Sampler:
    def sample(random: np.random.Generator, half: int) -> Feed:
        image = Image.open(Path(skimage.data.__file__).parent / random.choice(PHOTOS[half]))
        side = int(min(image.size) * random.uniform(0.5, 1))
        left, top = (int(random.integers(size - side + 1)) for size in image.size)
        return {
            "pixel_values": planes(image.crop((left, top, left + side, top + side)).resize((224, 224)), mean, deviation)
        }

    return sample


def writing(width: int, height: int, size: int) -> Sampler:
    def sample(random: np.random.Generator, half: int) -> Feed:
        image = Image.new("RGB", (width, height), tuple(random.integers(190, 256, 3)))
        font, ink = ImageFont.load_default(size + int(random.integers(-3, 4))), tuple(random.integers(0, 90, 3))
        for top in range(4, height - size, 2 * size + 8):
            ImageDraw.Draw(image).text((int(random.integers(2, 20)), top), prose(random, half, 5), ink, font)
        return {"x": planes(image)}

    return sample


def text(repo: str, *extra: str) -> Sampler:
    from transformers import AutoTokenizer

    tokenise = AutoTokenizer.from_pretrained(repo)

    def sample(random: np.random.Generator, half: int) -> Feed:
        ids = np.array([tokenise(prose(random, half, 200), truncation=True, max_length=128)["input_ids"]])
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), **dict.fromkeys(extra, np.zeros_like(ids))}

    return sample


SAMPLERS: dict[str, Callable[[], Sampler]] = {
    "resnet50": photo,
    "vit": lambda: photo(0.5, 0.5),
    "ppocr-det": lambda: writing(320, 320, 20),
    "ppocr-rec": lambda: writing(320, 48, 30),
    "minilm": lambda: text("sentence-transformers/all-MiniLM-L6-v2", "token_type_ids"),
    "gpt2": lambda: text("distilbert/distilgpt2"),
}


def write(samplers: dict[str, Callable[[], Sampler]], names: list[str]) -> None:
    for name in names or samplers:
        sample = samplers[name]()
        for half, use in enumerate(("calibration", "test")):
            folder, random = CORPUS / f"{name}.{use}", np.random.default_rng(half)
            folder.mkdir(parents=True, exist_ok=True)
            for number in range(COUNT):
                np.savez(folder / f"{number:02}.npz", **sample(random, half))
        print(name, flush=True)


if __name__ == "__main__":
    write(SAMPLERS, sys.argv[1:])
