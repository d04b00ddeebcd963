"""The smoothers as the textbooks give them, on dictionaries."""

from collections import Counter, defaultdict


class Textbook:
    def __init__(self, lines, order, vocabulary):
        self.order, self.vocabulary = order, vocabulary
        self.counts = Counter()
        for line in lines:
            words = ("<s>", *line.split(), "</s>")
            for end in range(2, len(words) + 1):
                self.counts.update(words[start:end] for start in range(max(0, end - order), end))
        before = Counter(gram[1:] for gram in self.counts)
        self.adjusted = {g: c if len(g) == order or g[0] == "<s>" else before[g] for g, c in self.counts.items()}

    def following(self, context, counts):
        return defaultdict(int, {gram[-1]: count for gram, count in counts.items() if gram[:-1] == context})

    def probability(self, name, details, context, word):
        seen = self.following(context, self.adjusted if "kneser" in name else self.counts)
        total, types, size = sum(seen.values()), len(seen), len(self.vocabulary)
        discounts = [0, *details.get("discounts", {}).get(str(len(context) + 1), ())]
        kept = {each: count - discounts[min(count, len(discounts) - 1)] for each, count in seen.items()}

        def lower(word):
            return self.probability(name, details, context[1:], word) if context else 1 / size

        if name in ("mle", "add-one", "add-alpha"):
            alpha = details.get("alpha", name == "add-one")
            return (seen[word] + alpha) / (total + alpha * size) if total else 1 / size
        if not total:
            return lower(word)
        if name == "witten-bell":
            return (seen[word] + types * lower(word)) / (total + types)
        if name == "interpolation":
            lambdas = details["lambdas"][: len(context) + 2]
            share = lambdas[-1] / sum(lambdas)
            return share * seen[word] / total + (1 - share) * lower(word)
        left = total - sum(kept.values())
        if name != "katz":
            return (kept.get(word, 0) + left * lower(word)) / total
        if types == size:
            return kept[word] / (total - left)
        total, left = (total, left) if left > 1e-9 else (total + 1, 1)
        if word in kept:
            return kept[word] / total
        return left / total * lower(word) / sum(lower(each) for each in self.vocabulary if each not in kept)

    def sentence(self, name, details, line):
        words = ("<s>", *(each if each in self.vocabulary else "<unk>" for each in line.split()), "</s>")
        contexts = (words[max(0, end - self.order + 1) : end] for end in range(1, len(words)))
        return [
            self.probability(name, details, context, word) for context, word in zip(contexts, words[1:], strict=True)
        ]
