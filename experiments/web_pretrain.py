"""From web archives and web corpora to a trained model and samples."""

from pathlib import Path

import tyro

import lmjax

TEXT_FIELDS = "text,content,contents"  # of C4 and Dolma, OSCAR, and data-prep-kit


def main(
    crawl: tyro.conf.Positional[str],
    web: tyro.conf.Positional[str],
    out: Path = Path("runs/web"),
    crawl_share: float = 0.2,
    vocab_size: int = 4096,
    minutes: float = 2.0,
) -> None:
    """Clean a crawl, deduplicate a corpus, and train on a mixture of the two. The same command resumes.

    Args:
        crawl: WET or WARC files: a folder, glob or URL.
        web: Text that is already clean, as JSONL or Parquet, or hf:NAME.
        out: Where the shards and the run go.
        crawl_share: Of the training rows.
        vocab_size: Of the tokenizer, which is learned from `web`.
        minutes: Of training.
    """
    manifests = {
        "web": lmjax.prepare(web, out / "web", dedup="near", text_field=TEXT_FIELDS, vocab_size=vocab_size),
        "crawl": lmjax.prepare(crawl, out / "crawl", clean="c4", tokenizer=out / "web"),
    }
    for name, manifest in manifests.items():
        kept = f"{manifest['documents']:,} of {manifest['documents_read']:,} documents"
        print(f"{name}: {kept}, {manifest['tokens']:,} tokens; dropped {manifest['dropped'].get('documents', 'none')}")

    model = lmjax.train([out / "web", out / "crawl"], out / "run", mix=[1 - crawl_share, crawl_share], minutes=minutes)
    for name in manifests:
        print(f"{name}: {model.eval(out / name).bits_per_byte:.2f} bits a byte on held-out documents")
    for sample in model.generate(["The", "We are", "If you"], temperature=0.8, top_k=40, max_new_tokens=60, seed=0):
        print(f"\n{sample.prompt}{sample.text}")


if __name__ == "__main__":
    tyro.cli(main)
