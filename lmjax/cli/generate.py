"""lmjax generate"""

from typing import Annotated

import lmjax
from lmjax.cli.options import (
    Json,
    ModelName,
    Plugins,
    Words,
    option,
)
from lmjax.cli.parsing import argument_text, passed_on
from lmjax.cli.printing import print_json
from lmjax.cli.settings import EVERY_DEVICE, Parallel
from lmjax.config.schema import Serving
from lmjax.text.showing import visible

SEPARATOR = "-" * 40


def command(
    model: ModelName,
    prompt: Annotated[Words, option("Text to continue; several are decoded together.", "TEXT ...")] = ("",),
    max_new_tokens: int = 200,
    temperature: Annotated[float | None, option("Lower is safer; 0 is greedy. Default: 1, or 0 for T5.")] = None,
    top_k: Annotated[int, option("Keep the K likeliest tokens; 0 is off.")] = 0,
    top_p: Annotated[float, option("Keep the fewest tokens that hold this much probability.")] = 1.0,
    min_p: Annotated[float, option("Keep tokens at least this share as likely as the best.")] = 0.0,
    repetition_penalty: Annotated[float, option("Above 1, tokens already seen become less likely.")] = 1.0,
    beams: Annotated[int, option("Above 1, beam search instead of sampling.")] = 1,
    length_penalty: Annotated[float, option("Beams rank by log-probability / length ** this.")] = 1.0,
    early_stop: Annotated[bool | None, option("Stop beams by transformers' rule of thumb. Default: for T5.")] = None,
    samples: Annotated[int, option("Results for each prompt: draws, or the n best beams.")] = 1,
    seed: Annotated[int | None, option("Default: a new one each time.")] = None,
    precision: Serving = "float32",
    plugin: Plugins = (),
    parallel: Parallel = EVERY_DEVICE,
    json: Json = False,
) -> None:
    """Continue a prompt or, with T5, answer it. A single sample appears as it is made."""
    options = passed_on(locals(), "model", "prompt", "precision", "plugin", "parallel")
    prompts = [argument_text(each) for each in prompt] or [""]
    loaded = lmjax.load(model, plugin=plugin, precision=precision, parallel=vars(parallel))
    unshown = [prompts[0] * loaded.continues_prompts]

    def show(piece: str) -> None:
        print(visible((unshown.pop() if unshown else "") + piece), end="", flush=True)

    streaming = not json and beams == 1 and len(prompts) * samples == 1
    results = loaded.generate(prompts, **options, on_text=show if streaming else None)
    if json:
        for result in results:
            print_json(result)
    elif streaming:
        print()
    else:
        texts = (each.prompt * loaded.continues_prompts + each.text for each in results)
        print(*map(visible, texts), sep=f"\n{SEPARATOR}\n")
