"""GPT-2 124M on one GPU: 2.6 billion tokens, about 20 a parameter.

    python experiments/gpt2_one_gpu.py --plan
    python experiments/gpt2_one_gpu.py --data corpus/

Any flag of `lmjax train` overrides the recipe.
"""

from lmjax.cli.experiment import run_experiment

if __name__ == "__main__":
    run_experiment("1xH100", "--preset=gpt2 --batch=512 --steps=5000 --out=runs/gpt2")
