"""The commands of the manual's two CI jobs, against a git repository in a folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cabinbench import workflows
from tests.support import ROOT, write_model
from tests.test_manual import blocks

GITHUB, GITLAB = map(yaml.safe_load, blocks(ROOT / "docs/history.md", "yaml"))
CHECKOUT = 'git clone --branch bench-history "$CI_REPOSITORY_URL" results'
SCRIPTS = {
    "GITHUB_SHA": [CHECKOUT]
    + [
        f"(cd {step.get('working-directory', '.')}\n{step['run']})"
        for step in GITHUB["jobs"]["history"]["steps"]
        if "run" in step
    ],
    "CI_COMMIT_SHA": GITLAB["history"]["script"],
}


@pytest.mark.large
@pytest.mark.parametrize("variable", SCRIPTS)
def test_the_job_keeps_its_result_and_judges_the_history(tmp_path, variable):
    workflows.export(write_model(tmp_path, "brightness"), out=tmp_path / "bundle")
    start = (
        "git init --bare origin; git clone origin first; cd first; git switch -c bench-history; "
        "git -c user.name=test -c user.email=test@example.com commit --allow-empty -m start; "
        "git push origin bench-history"
    )
    subprocess.run(["sh", "-ec", start], cwd=tmp_path, check=True)
    environment = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "ORT_DISABLE_TELEMETRY": "1",
        "CI_REPOSITORY_URL": str(tmp_path / "origin"),
        variable: "c0ffee",
        **dict.fromkeys(("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "CI_JOB_ID"), "7"),
    }
    job = subprocess.run(
        ["bash", "-ec", "\n".join(SCRIPTS[variable])], cwd=tmp_path, env=environment
    )
    assert job.returncode == 3 and (tmp_path / "history.html").is_file()
    subprocess.run(["git", "pull", "origin", "bench-history"], cwd=tmp_path / "first", check=True)
    (kept,) = (tmp_path / "first").glob("*.json")
    assert json.loads(kept.read_text())["commit"] == "c0ffee"
