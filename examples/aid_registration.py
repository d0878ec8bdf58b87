"""Find who registers for aid twice. With a real cluster, use `DedupClient` in place of `Registry`."""

from pathlib import Path

import veilmatch

people = veilmatch.read_people(Path(__file__).parents[1] / "samples/synthetic-irises.jsonl")
for answer in veilmatch.Registry().enroll(people):
    if answer.matches:
        print(f"{answer.id} is already registered as {', '.join(answer.matches)}")
