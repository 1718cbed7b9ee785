"""`oshot-sga report`: run folders in, tables and an HTML page out."""

import logging
from argparse import Namespace
from pathlib import Path

from oshot_sga.evaluation.report import write_report
from oshot_sga.utils.files import locked

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    output = Path(args.output)
    with locked(output):
        print(write_report([Path(folder) for folder in args.runs], output), end="")
    logger.info(f"Wrote {output / 'index.html'}, with tables.md, .csv and .tex beside it")
