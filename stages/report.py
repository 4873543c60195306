"""Put the verdicts and every table on one page."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("report", sys.argv[1:])
