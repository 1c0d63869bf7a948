import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree's sources as a repository of one commit, on the branch main."""
    folder = tmp_path_factory.mktemp("repository")
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-C", folder]
    for words in ["init", "--initial-branch=main"], ["add", "."], ["commit", "--message=Sources"]:
        subprocess.run([*git, *words], check=True, stdout=subprocess.DEVNULL)
    return folder
