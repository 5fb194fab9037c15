"""Train once for each dictionary of settings in a JSON file. One launch then pays for the imports of them all."""

import json
import sys
from pathlib import Path

from overheads import cut_overheads

from hf_clr import train
from hf_clr.runtime.processes import leave_group

if __name__ == "__main__":
    cut_overheads()
    for settings in json.loads(Path(sys.argv[1]).read_text()):
        train(**settings)
    leave_group()
