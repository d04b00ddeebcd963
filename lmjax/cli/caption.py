"""lmjax caption train | write | eval"""

from typing import Annotated

import tyro

import lmjax
from lmjax.cli.options import Encoding, Json, Plugins, Quiet, Strict, Words, option
from lmjax.cli.parsing import passed_on
from lmjax.cli.printing import print_fields, print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.text.showing import visible

Run = Annotated[str, tyro.conf.Positional, option("The folder of lmjax caption train.", "RUN")]
Coco = Annotated[str, option("Captions in COCO's format.", "FILE")]
Encoder = Annotated[str | None, option("Where the run's ViT is now. Default: where it was.", "MODEL")]
Images = Annotated[str | None, option("The pictures' folder. Default: where COCO has it.", "DIR")]


def train(
    data: Coco,
    images: Images = None,
    valid: Annotated[str | None, option("Validation captions. Default: a tenth of the pictures.", "FILE")] = None,
    valid_images: Images = None,
    out: Annotated[str | None, option("The run folder. Default: runs/NAME, after the data.", "RUN")] = None,
    encoder: Annotated[str, option("A published ViT, which stays as it is.", "MODEL")] = "google/vit-base-patch16-224",
    decoder: Annotated[str, option("The GPT to start from.", "MODEL")] = "openai-community/gpt2",
    epochs: Annotated[float | None, option("Default: 5, or as many as make 60 steps.")] = None,
    steps: Annotated[int | None, option("In place of --epochs. Default: none.")] = None,
    batch: Annotated[int | None, option("Pictures in a step. Default: 4 to 64, by their number.")] = None,
    learning_rate: Annotated[float | None, option("Default: 5e-5 at GPT-2's width, more if narrower.")] = None,
    seed: int = 0,
    encoding: Encoding = "utf-8",
    strict: Strict = False,
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Train a captioner. The same command again resumes."""
    trained = lmjax.train_captioner(**passed_on(locals(), "learning_rate"), optimizer={"learning_rate": learning_rate})
    checkpoint = trained.decoder.checkpoint
    print_fields({"run": str(checkpoint.run), "best_step": checkpoint.step, "valid_loss": checkpoint.valid_loss}, json)


def write(
    run: Run,
    images: Annotated[Words, tyro.conf.Positional, option("Pictures, or folders of them.", "PATH ...")],
    html: Annotated[str | None, option("Write a sheet of the pictures and captions. Default: none.", "FILE")] = None,
    beams: int = 4,
    max_new_tokens: int = 40,
    encoder: Encoder = None,
    precision: Serving = "float32",
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """Caption pictures, by beam search."""
    captioner = lmjax.load_captioner(run, encoder=encoder, plugin=plugin, precision=precision)
    for each in captioner.caption(images, beams=beams, max_new_tokens=max_new_tokens, html=html):
        print_json(each) if json else print(visible(f"{each.image}\t{' '.join(each.text.split())}"))


def evaluate(
    run: Run,
    data: Coco,
    images: Images = None,
    encoder: Encoder = None,
    encoding: Encoding = "utf-8",
    plugin: Plugins = (),
    json: Json = False,
) -> None:
    """The loss of captions, given their own pictures and given others."""
    captioner = lmjax.load_captioner(run, encoder=encoder, plugin=plugin)
    print_fields(vars(captioner.eval(data, images=images, encoding=encoding)), json)


ACTIONS = {"train": train, "write": write, "eval": evaluate}
