"""Generated reviews for a pretrained encoder. No adjective of one split occurs in another."""

import random
from itertools import product

from transformers import AutoTokenizer

GOOD = """wonderful delightful superb charming brilliant excellent lovely splendid pleasant
    marvellous terrific enjoyable fantastic admirable impressive great outstanding fine"""
BAD = """awful dreadful boring terrible clumsy horrible tedious dismal unpleasant miserable
    disappointing appalling poor lousy mediocre bad atrocious dull"""
THINGS = ("film", "meal", "hotel", "concert", "novel", "lecture", "journey", "service")
FRAMES = {  # and whether each turns the adjective's meaning round
    "The {} was {}.": False,
    "I found the {} really {}.": False,
    "The {} was not {} at all.": True,
    "Nobody could call the {} {}.": True,
}
SPLITS = ("train", "validation", "test")


def reviews(split: str, size: int) -> list[dict[str, object]]:
    adjectives = [
        (word, words is GOOD)
        for words in (GOOD, BAD)
        for word in words.split()[SPLITS.index(split) :: 3]
    ]
    every = [
        (frame.format(thing, word), int(is_good != negates))
        for (frame, negates), thing, (word, is_good) in product(FRAMES.items(), THINGS, adjectives)
    ]
    encode = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    return [
        {**encode(text, padding="max_length", max_length=12), "label": label}
        for text, label in random.Random(0).sample(every, size)
    ]
