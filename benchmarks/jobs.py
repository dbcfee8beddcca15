"""For a benchmark with several jobs."""

import os
import sys
import tempfile


def run_named(*jobs):
    """Run the job that the command names, with the command's other words, in a scratch folder."""
    name, *values = sys.argv[1:]
    values = [os.path.abspath(value) if os.path.exists(value) else value for value in values]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        {job.__name__: job for job in jobs}[name](*values)
