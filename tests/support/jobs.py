"""Jobs for the tests of the job processes, which must be able to import them."""

import os
import sys
import time
import warnings
from itertools import count

from sonoguide.errors import TooLarge


def describe(pipeline):
    yield f"{os.getpid()} {os.nice(0)} {pipeline.manifest.release}".encode()


def read(files, _):
    for file in files:
        yield file.read()


def count_for_ever(_):
    yield str(os.getpid()).encode()
    yield from (str(number).encode() for number in count())


def hang(_):
    yield str(os.getpid()).encode()
    time.sleep(3600)


def refuse(_):
    raise TooLarge("clip_too_large", "Too long.")


def quote_a_patient(_):
    warnings.warn("Jane Doe", stacklevel=1)
    os.write(2, b"Jane Doe")
    print("Jane Doe", file=sys.stdout, flush=True)
    raise KeyError(" ".join(["Jane", "Doe"]))
