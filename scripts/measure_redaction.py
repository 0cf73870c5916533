"""Count both errors of replay's redaction on the labelled sets, beside detect-secrets.

detect-secrets is measured if it is on the PATH. It runs with its default rules, on one file for
each case, and any finding in the file counts as finding its secret.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from tests.support.labelled_secrets import FOLDER, cases, is_wrong

# Without --no-verify it would send what it finds to the services that issue such keys.
PEER = ["detect-secrets", "scan", "--all-files", "--no-verify"]


def peer_errors(labelled):
    """The cases on which detect-secrets is wrong."""
    files = {f"{number}.txt": case for number, case in enumerate(labelled)}
    with tempfile.TemporaryDirectory() as folder:
        for name, case in files.items():
            Path(folder, name).write_text(case.text + "\n", encoding="utf-8")
        report = subprocess.run(PEER, cwd=folder, capture_output=True, check=True).stdout
    flagged = json.loads(report)["results"]
    return [case for name, case in files.items() if (name in flagged) != bool(case.secret)]


def print_row(name, tool, labelled, errors):
    """Print one tool's counts of both errors on one set."""
    cells = []
    for has_secret in (True, False):
        wrong = sum(bool(case.secret) == has_secret for case in errors)
        total = sum(bool(case.secret) == has_secret for case in labelled)
        cells.append(f"{wrong} of {total} ({wrong / total:.1%})")
    print(f"{name:8}{tool:16}{cells[0]:22}{cells[1]}")


def main():
    """Measure every set with every scanner at hand."""
    parser = argparse.ArgumentParser(prog="scripts/measure-redaction", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="generate other values")
    parser.add_argument("--errors", action="store_true", help="list the cases that replay fails")
    options = parser.parse_args()
    has_peer = shutil.which(PEER[0])
    print(f"{'set':8}{'tool':16}{'missed':22}taken wrongly")
    for path in sorted(FOLDER.glob("*-secrets.txt")):
        name = path.stem.removesuffix("-secrets")
        labelled = cases(path.stem, options.seed) + cases(f"{name}-harmless", options.seed)
        errors = list(filter(is_wrong, labelled))
        print_row(name, "replay", labelled, errors)
        if options.errors:
            for case in errors:
                print(f"    {case.line}")
        if has_peer:
            print_row(name, PEER[0], labelled, peer_errors(labelled))
    if not has_peer:
        print("detect-secrets was not measured, since it is not on the PATH.")


if __name__ == "__main__":
    main()
