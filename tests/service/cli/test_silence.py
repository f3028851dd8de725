"""No library's text reaches the terminal, in whichever way the library speaks."""

import subprocess
import sys

import numpy as np
import pytest
from tests.support.medical_files import dicom

pytestmark = pytest.mark.slow

TALKATIVE_COMMAND = """
import logging, os, subprocess, sys, threading, warnings
import sonoguide.cli
from sonoguide.telemetry.silence import stderr_inherited

NAME = "Jane " + "Doe"

def fail():
    raise ValueError(NAME)

class Leaky:
    def __del__(self):
        fail()

def app(**_):
    warnings.simplefilter("always")
    warnings.warn(NAME)
    logging.getLogger("plain").error("%s", NAME)
    logging.getLogger("noisy").addHandler(logging.StreamHandler())
    logging.getLogger("noisy").error(NAME, exc_info=ValueError(NAME))
    os.write(2, NAME.encode())
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()
    Leaky()
    print("our own note", file=sys.stderr)
    logging.getLogger("sonoguide.test").error("our own log")
    with stderr_inherited():
        subprocess.run([sys.executable, "-c", "import os; os.write(2, b'our own worker')"])
    os.write(2, NAME.encode())
    fail()

sonoguide.cli.app = app
sonoguide.cli.main()
"""


def test_only_our_own_words_are_printed():
    ended = subprocess.run([sys.executable, "-c", TALKATIVE_COMMAND], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert "Jane" not in ended.stderr
    assert all(f"our own {kind}" in ended.stderr for kind in ("note", "log", "worker"))
    assert ended.stderr.count("Unexpected ValueError") == 3


def test_a_program_that_embeds_the_readers_sees_no_tag_either():
    program = (
        "import io, logging, sys; logging.basicConfig(level='DEBUG');"
        "from sonoguide.readers.dicom.studies import identifiers; identifiers(io.BytesIO(sys.stdin.buffer.read()))"
    )
    content = dicom([np.zeros((4, 4), np.uint8)], StudyInstanceUID="1.2.34").replace(b"1.2.34", b"Jane D")
    assert b"Jane" not in subprocess.check_output(
        [sys.executable, "-c", program], input=content, stderr=subprocess.STDOUT
    )
