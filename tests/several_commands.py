"""Run by each rank: one command after another, so that they share one start-up."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from espalier.cli import main

for words in json.loads(sys.argv[1]):
    sys.argv = ["espalier", *words]
    main()
