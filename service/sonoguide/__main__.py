"""Lets `python -m sonoguide` run the command line."""

from sonoguide.cli import main

main()
