"""GPT-3 175B on a TPU pod: the paper's 300 billion tokens.

    python experiments/gpt3_pod.py --plan
    lmjax launch tpu --name POD --zone ZONE -- python3 gpt3_pod.py --data gs://B/corpus.jsonl --out gs://B/gpt3

--out must be a gs:// path, which all the hosts share. Any flag of `lmjax train` overrides the recipe.
"""

from lmjax.cli.experiment import run_experiment

if __name__ == "__main__":
    run_experiment("v5p-1024", "--preset=gpt3-175b --eval-every=500 --keep=3 --parallel.timeout=900")
