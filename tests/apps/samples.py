import json

import numpy as np
import safetensors.numpy
from PIL import Image

COLOURS = {"red": (220, 20, 20), "green": (20, 220, 20), "blue": (20, 20, 220)}
WIDTH = 16


def tiny_vit(folder):
    """A tiny one, as transformers saves it."""
    random = np.random.default_rng(0)
    square = [
        "attention.attention.query",
        "attention.attention.key",
        "attention.attention.value",
        "attention.output.dense",
    ]
    shapes = {f"encoder.layer.0.{name}": (WIDTH, WIDTH) for name in (*square, "intermediate.dense", "output.dense")}
    shapes |= dict.fromkeys(
        ["encoder.layer.0.layernorm_before", "encoder.layer.0.layernorm_after", "layernorm"], (WIDTH,)
    )
    shapes["embeddings.patch_embeddings.projection"] = (WIDTH, 3, 4, 4)
    shapes = {f"{name}.weight": each for name, each in shapes.items()} | {f"{name}.bias": (WIDTH,) for name in shapes}
    shapes |= {"embeddings.cls_token": (1, 1, WIDTH), "embeddings.position_embeddings": (1, 5, WIDTH)}
    arrays = {
        name: random.normal("norm" in name and "weight" in name, 0.3, each).astype(np.float32)
        for name, each in shapes.items()
    }
    safetensors.numpy.save_file(arrays, folder / "model.safetensors")
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 1}
    (folder / "config.json").write_text(json.dumps({"model_type": "vit", "image_size": 8, "patch_size": 4, **sizes}))
    return folder


def coco(root, part, count):
    (root / part).mkdir()
    (root / "annotations").mkdir(exist_ok=True)
    images, annotations, random = [], [], np.random.default_rng(count)
    for number in range(count):
        name, colour = list(COLOURS.items())[number % 3]
        Image.fromarray((colour + random.integers(-20, 20, (12, 9, 3))).astype(np.uint8)).save(
            root / part / f"<b>{number}.png"
        )
        images.append({"id": number, "file_name": f"<b>{number}.png"})
        annotations += [{"image_id": number, "caption": f"A {name} <square>"}] * (1 + number % 2)
    (file := root / "annotations" / f"captions_{part}.json").write_text(
        json.dumps({"images": images, "annotations": annotations})
    )
    return file
