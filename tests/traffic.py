"""A seeded generator of files that are shaped like a help desk's traffic.

Benchmarks are balanced, short and free of repeats, and users' files are not. Each method of
`Traffic` gives rows of one shape, and no two calls give the same message.

    traffic = Traffic(seed=0)
    rows = traffic.messages(card=360, refund=40) + traffic.stock(100, "agent")
    write_rows(tmp_path / "train.csv", traffic.shuffled(rows))
"""

import itertools
import random

from helpers import write_csv

# For each topic, what a message is about and what it says of that. The last two are close to the
# first two, as a class that is added later often is.
TOPICS = {
    "card": (
        ["my card", "the debit card", "my credit card", "the new card", "my bank card"],
        ["was declined", "is not working", "got blocked", "is rejected", "keeps failing"],
    ),
    "refund": (
        ["my refund", "the reimbursement", "the money back", "my repayment", "the refund"],
        ["is missing", "never came", "is still pending", "was not paid", "is overdue"],
    ),
    "delivery": (
        ["my parcel", "the package", "the shipment", "my delivery", "the courier"],
        ["is late", "went astray", "has not arrived", "is stuck in transit", "was delayed"],
    ),
    "login": (
        ["my password", "the login", "my username", "the passcode", "the sign in page"],
        ["needs a reset", "is forgotten", "locks me out", "has expired", "shows an error"],
    ),
    "fraud": (
        ["a stranger", "a thief", "some scammer", "a fraudster", "a hacker"],
        ["stole my savings", "robbed me", "emptied the account", "took my identity", "conned me"],
    ),
    "address": (
        ["my address", "the postcode", "my street", "the home town", "my residence"],
        ["has changed", "needs an update", "is misspelt", "is out of date", "must be edited"],
    ),
    "lost_card": (
        ["my card", "the debit card", "my credit card", "the new card", "my bank card"],
        ["is lost", "went missing", "was left on a bus", "cannot be found", "fell from my bag"],
    ),
    "refund_amount": (
        ["my refund", "the reimbursement", "the money back", "my repayment", "the refund"],
        ["is too small", "has the wrong sum", "was only half", "is short", "lacks the postage"],
    ),
}
_OPENINGS = ["", "hello,", "hi there,", "please help,", "it seems", "I think", "sorry but", "well,"]
_CLOSINGS = ["", "today", "again", "since Monday", "this week", "right now", "as usual", "I fear"]
_STOCK = "I want to talk to someone about order {}"
_JUNK = ["hi", "???", "ok", "test", "...", "thanks", "hello", "asdf", "yes", "no", "lol", "!!"]
_STRAYS = (
    ["who painted", "how tall is", "where can I see", "when did they build", "what colour is"],
    ["the Eiffel Tower", "that old bridge", "the cathedral", "a lighthouse", "the museum"],
    ["in Paris", "by the river", "near the coast", "on the hill", "in the north", "downtown"],
    ["?", "then?", "exactly?", "anyway?"],
)
_FILLER = (
    ["the weather", "our garden", "the village", "that film", "the football", "her cooking"],
    ["was lovely", "looked grey", "seemed quiet", "felt strange", "went well", "was noisy"],
    ["in spring", "last summer", "on Sunday", "all winter", "at noon", "in the evening"],
)
PRICES = {"pencil": 2, "book": 15, "chair": 90, "laptop": 1200, "car": 25_000, "house": 400_000}
_OFFERS = (
    ["selling a", "for sale: one", "offering my", "anyone want a", "must go, a", "here is a"],
    ["red", "blue", "green", "white", "black", "grey", "brown", "yellow"],
    ["in Leeds", "in York", "in Bath", "in Hull", "in Derby", "in Ely", "in Kent", "in Wells"],
)


class Traffic:
    """Draws rows, each a tuple of its texts and its label."""

    def __init__(self, seed=0):
        self._rng, self._unused = random.Random(seed), {}
        self._orders = itertools.count(100_000, 37)

    def messages(self, **counts):
        """So many distinct messages of each of `TOPICS`, which has 1,600 of each."""
        return [
            (self._fresh(topic, _OPENINGS, *TOPICS[topic], _CLOSINGS), topic)
            for topic, count in counts.items()
            for _ in range(count)
        ]

    def stock(self, count, label="agent"):
        """One message, with another order number each time."""
        return [(_STOCK.format(next(self._orders)), label) for _ in range(count)]

    def repeated(self, rows, times):
        """Each row stands several times."""
        return self.shuffled(rows * times)

    def junk(self, count, label="other"):
        """Scraps that say nothing. Most differ, so leaving out copies does not remove them."""
        marks = ["", "?", "!", " ??", "..."]
        return [(self._fresh("junk", _JUNK, ["", *_JUNK], marks), label) for _ in range(count)]

    def strays(self, count, label="other"):
        """Questions from no class."""
        return [(self._fresh("strays", *_STRAYS), label) for _ in range(count)]

    def buried(self, rows, words):
        """Each row's last text lies anywhere in about so many words of small talk."""

        def lengthened(text):
            sentences = [" ".join(map(self._rng.choice, _FILLER)) for _ in range(words // 6)]
            sentences.insert(self._rng.randint(0, len(sentences)), text)
            return ". ".join(sentences) + "."

        return [(*first, lengthened(text), label) for *first, text, label in rows]

    def several_topics(self, count, topics, each):
        """Texts that join the messages of `each` of the topics, with the set of those."""
        drawn = (self._rng.sample(list(topics), each) for _ in range(count))
        joined = (self.messages(**dict.fromkeys(names, 1)) for names in drawn)
        return [
            (". ".join(text for text, _ in rows), ";".join(sorted(label for _, label in rows)))
            for rows in joined
        ]

    def pairs(self, count, topics, share_alike=0.5):
        """Two messages, with the label 1 if they have one topic."""
        rows = []
        for number in range(count):
            first, other = self._rng.sample(list(topics), 2)
            is_alike = number < share_alike * count
            [(one, _)] = self.messages(**{first: 1})
            [(two, _)] = self.messages(**{first if is_alike else other: 1})
            rows.append((one, two, int(is_alike)))
        return self.shuffled(rows)

    def prices(self, count):
        """Offers whose prices run from about 2 to about 400,000, each near its item's."""
        offers, colours, places = _OFFERS
        return [
            (
                self._fresh(item, offers, colours, [item], places),
                round(PRICES[item] * self._rng.lognormvariate(0, 0.15), 2),
            )
            for item in itertools.islice(itertools.cycle(PRICES), count)
        ]

    def shuffled(self, rows):
        return self._rng.sample(rows, len(rows))

    def _fresh(self, name, *slots):
        """Fills the slots in a way that no earlier call with this name has."""
        if name not in self._unused:
            texts = (" ".join(filter(None, words)) for words in itertools.product(*slots))
            self._unused[name] = self.shuffled(list(texts))
        return self._unused[name].pop()


def relabelled(rows, label):
    return [(*texts, label) for *texts, _ in rows]


def write_rows(path, rows):
    """Writes single texts or pairs under the default columns, and returns the path."""
    header = ["text", "label"] if len(rows[0]) == 2 else ["text1", "text2", "label"]
    return write_csv(path, header, rows)


def write_pool(path, rows):
    """Writes the rows' texts without their labels."""
    header = ["text"] if len(rows[0]) == 2 else ["text1", "text2"]
    return write_csv(path, header, [row[:-1] for row in rows])
