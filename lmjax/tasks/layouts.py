"""From the nested records of some official files, and from the hub's flat ones, to one record an example."""

from collections.abc import Iterator

from lmjax.tasks.task import Record


def copa(record: Record) -> Iterator[Record]:
    """As one sentence: the premise, a connective, and either choice."""
    clause = f"{record['premise'].removesuffix('.')} {'because' if record['question'] == 'cause' else 'so'}"
    choices = [record["choice1"], record["choice2"]]
    lowered = [each if each.startswith("I ") else each[:1].lower() + each[1:] for each in choices]
    label = getattr(record.get("label"), "number", record.get("label"))
    yield record | {"clause": clause, "choices": lowered, "label": label}


def multirc(record: Record) -> Iterator[Record]:
    if "paragraph" in record:
        flat = [record | {"group": f"{record['idx']['paragraph']}/{record['idx']['question']}"}]
    else:
        flat = [
            {"paragraph": record["passage"]["text"], "question": question["question"], "answer": answer["text"]}
            | {"label": answer.get("label"), "idx": answer["idx"], "group": f"{record['idx']}/{question['idx']}"}
            for question in record["passage"]["questions"]
            for answer in question["answers"]
        ]
    return (each | {"reply": f"{each['question']} {each['answer']}"} for each in flat)


def record_queries(record: Record) -> Iterator[Record]:
    flat = [record]
    if "qas" in record:
        text = record["passage"]["text"]
        entities = [text[each["start"] : each["end"] + 1] for each in record["passage"]["entities"]]
        flat = [
            each | {"passage": text, "entities": entities, "answers": [one["text"] for one in each.get("answers", ())]}
            for each in record["qas"]
        ]
    for each in flat:
        before, _, after = each["query"].partition("@placeholder")
        choices = sorted({*each["entities"], *each["answers"]})
        passage = each["passage"].replace("\n@highlight\n", ". ")
        right = [choices.index(answer) for answer in dict.fromkeys(each["answers"])] or None
        made = {"passage": passage, "before": before, "after": after, "choices": choices, "label": right}
        yield each | made | {"entities": ", ".join(choices)}


def wic(record: Record) -> Iterator[Record]:
    yield record | {"first": f"{record['word']}: {record['sentence1']}"}


def wsc(record: Record) -> Iterator[Record]:
    """The pronoun is marked, as the text may have it twice."""
    flat = record | record.get("target", {})
    words = flat["text"].split()
    words[flat["span2_index"]] = f"*{words[flat['span2_index']]}*"
    yield flat | {"marked": " ".join(words), "claim": f"*{flat['span2_text']}* means {flat['span1_text']}"}


def squad(record: Record) -> Iterator[Record]:
    """SQuAD's one nested object. Any other record passes as it is."""
    if not isinstance(record.get("data"), list):
        yield record
        return
    for paragraph in (each for article in record["data"] for each in article["paragraphs"]):
        yield from (each | {"context": paragraph["context"]} for each in paragraph["qas"])


def last_word(record: Record) -> Iterator[Record]:
    start, _, last = record["text"].rpartition(" ")
    yield {"start": start, "label": last}
