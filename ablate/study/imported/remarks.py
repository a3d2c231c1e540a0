"""How many runs were read, in a few sentences."""

from collections import defaultdict
from collections.abc import Sequence

from ablate.console import count
from ablate.logs.log import FoundRun, Log
from ablate.logs.names import listed

MAX_NOTICES = 12


def describe_reading(runs: Sequence[FoundRun]) -> list[str]:
    writers: dict[str, list[str]] = defaultdict(list)
    notices: dict[str, list[str]] = defaultdict(list)
    logs = [(run.place, run.log) for run in runs if isinstance(run.log, Log)]
    for place, log in logs:
        file, _, writer = log.origin.rpartition(", as ")
        writers[writer].append(file)
        for notice in dict.fromkeys(log.notices):
            notices[notice].append(place)
    sentences = [
        f"Read {count(len(files), 'run')} as {writer}, from {listed(dict.fromkeys(files), 2)}."
        for writer, files in writers.items()
    ]
    commonest = sorted(notices.items(), key=lambda entry: -len(entry[1]))
    for notice, places in commonest[:MAX_NOTICES]:
        sentences.append(notice if len(places) == len(logs) else f"{listed(places, 3)}: {notice}")
    if rest := commonest[MAX_NOTICES:]:
        affected = dict.fromkeys(place for _, places in rest for place in places)
        sentences.append(f"There are more such notices on {listed(affected, 3)}.")
    return sentences
