"""`make soak`: crashes areas of every layout until there have been enough, and prints figures."""

import argparse
import itertools
import random
import time

from faults.crashes import ANY_MOMENT, LAYOUTS, MOMENTS, RESTARTED, Tally, trial
from harness import mounts
from harness.directories import public_directory
from harness.installation import Installation, install

CRASHES_PER_AREA = 16


def crash_an_area(installation: Installation, seed: int, tally: Tally) -> None:
    rng, layout = random.Random(seed), list(LAYOUTS.values())[seed % len(LAYOUTS)]
    victims = ["mount"] * (len(layout.tiers) - 1)
    victims += rng.choices(RESTARTED, k=CRASHES_PER_AREA - len(victims))
    rng.shuffle(victims)
    moments = MOMENTS + [ANY_MOMENT] * 3
    with trial(installation, layout, seed, tally) as life:
        for victim in victims:
            life.crash(victim, rng.choice(moments))
        if rng.random() < 0.8:
            life.end_in_a_crash(rng.choice(moments))
        else:
            life.end_in_order()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crashes", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="the first area's; the next has 1 more")
    arguments = parser.parse_args()
    mounts.isolate()
    tally, started = Tally(), time.monotonic()
    with public_directory() as prefix:
        installation = install(prefix)
        for seed in itertools.count(arguments.seed):
            crash_an_area(installation, seed, tally)
            print(f"seed {seed}: {tally.victims.total()} crashes so far", flush=True)
            if tally.victims.total() >= arguments.crashes:
                break
    seconds = time.monotonic() - started
    print(f"\n{tally.victims.total()} crashes in {seconds:.0f} s, and no guarantee was broken.")
    for title, counts in vars(tally).items():
        print(f"{title}:", ", ".join(f"{name} {count}" for name, count in counts.most_common()))


if __name__ == "__main__":
    main()
