#!/usr/bin/env python
"""Detectron2's usual entry point; the same as `oshot-sga train`."""

import sys

from oshot_sga_cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
