"""A user's git repository, made with the real git."""

import os
import subprocess
from pathlib import Path

ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    **{f"GIT_{role}_NAME": "user" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "user@example.org" for role in ("AUTHOR", "COMMITTER")},
}


class History:
    def __init__(self, root, files):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.git("init", "-qb", "main", "--template=")
        self.commit(files, "Start")

    def git(self, *words):
        done = subprocess.run(
            ["git", *words], cwd=self.root, env=os.environ | ENVIRONMENT, capture_output=True
        )
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout.decode().removesuffix("\n")

    def write(self, files):
        """Each value is a file's text, a pair (old, new) to replace in it, or None to delete it."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            elif isinstance(content, tuple):
                assert content[0] in path.read_text()
                path.write_text(path.read_text().replace(*content))
            else:
                path.write_text(content)

    def commit(self, files, subject="Change"):
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "-qm", subject)
        return self.git("rev-parse", "HEAD")

    def branch(self, name, files, start="main"):
        """Commit to the branch `name`, which is made from `start` if need be. End on main."""
        is_new = not self.git("branch", "--list", name)
        self.git("checkout", "-q", *(["-b", name, start] if is_new else [name]))
        commit = self.commit(files, f"Try {name}")
        self.git("checkout", "-q", "main")
        return commit

    def by_hand(self, *commands):
        """Return the tree that git commands give on a scratch branch."""
        self.git("checkout", "-q", "--detach", "main")
        for command in commands:
            self.git(*command.split())
        tree = self.git("rev-parse", "HEAD^{tree}")
        self.git("checkout", "-q", "main")
        return tree

    def everything(self):
        """The content of every file, git's own included."""
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}
