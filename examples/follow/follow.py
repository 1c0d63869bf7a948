"""Prints a variable's largest value in each step: follow.py live:heat-output temperature"""

import sys

import offramp

if len(sys.argv) != 3:
    sys.exit(f"usage: {sys.argv[0]} SOURCE VARIABLE")
source, name = sys.argv[1:]

with offramp.Reader(source, [name]) as reader:
    for step in reader:
        if step[name].size:
            print(f"step {step.number}: {step[name][...].max():.3f}", flush=True)
    print("skipped", reader.skipped)
