"""Check params.yaml, and write what each stage is to do."""

import sys

from promptrig.stages.launch import launch

if __name__ == "__main__":
    launch("plan", sys.argv[1:])
