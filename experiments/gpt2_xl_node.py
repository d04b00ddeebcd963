"""GPT-2 1.5B on a node of eight GPUs: 31 billion tokens, about 20 a parameter.

    python experiments/gpt2_xl_node.py --plan
    lmjax launch slurm --gpus-per-node 8 --cpus-per-task 64 --memory 400G -- \\
        python experiments/gpt2_xl_node.py --data corpus/

Any flag of `lmjax train` overrides the recipe.
"""

from lmjax.cli.experiment import run_experiment

if __name__ == "__main__":
    run_experiment("8xH100", "--preset=gpt2-xl --batch=1024 --steps=30000 --out=runs/gpt2-xl")
