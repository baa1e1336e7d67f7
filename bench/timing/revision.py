"""Which revision of the user's project a result belongs to."""

import os
import subprocess
from pathlib import Path

# GitHub Actions, GitLab, Jenkins, Buildkite, CircleCI and Azure Pipelines, in that order.
_COMMIT = (
    *("GITHUB_SHA", "CI_COMMIT_SHA", "GIT_COMMIT"),
    *("BUILDKITE_COMMIT", "CIRCLE_SHA1", "BUILD_SOURCEVERSION"),
)
_BRANCH_OR_TAG = (
    *("GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "GIT_BRANCH"),
    *("BUILDKITE_BRANCH", "CIRCLE_BRANCH", "BUILD_SOURCEBRANCHNAME"),
)


def commit_of(folder: Path) -> str | None:
    """The commit that CI names, or else that of the repository that holds the folder."""
    return _from_ci(_COMMIT) or _from_git(folder, "rev-parse", "--verify", "HEAD")


def branch_of(folder: Path) -> str | None:
    return _from_ci(_BRANCH_OR_TAG) or _from_git(folder, "branch", "--show-current")


def _from_ci(variables: tuple[str, ...]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def _from_git(folder: Path, *words: str) -> str | None:
    try:
        done = subprocess.run(
            ["git", *words], cwd=folder, capture_output=True, errors="replace", check=True
        )
    except (OSError, subprocess.CalledProcessError):  # no git, or no repository
        return None
    return done.stdout.strip() or None
