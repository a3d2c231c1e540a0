"""Keeping a run's shells in its copy of the project, and our watch in their Pythons."""

import os
import re
import shlex
from pathlib import Path

from ablate.runs.files import writing
from ablate.training import watch
from ablate.training.project.uses import JOURNAL
from ablate.training.scripts.workspace import SHIMS, Workspace

SITE = Path(watch.__file__).with_name("site")  # It must lead a Python's PYTHONPATH.
_LAUNCHERS = re.compile(r"python[\d.]*|torchrun|accelerate|deepspeed|uv|poetry|conda|srun|mpirun")
# Bash reads this as it starts. A `cd` into the user's project then leads into the run's copy, and
# the journal hears of a failed command that was handed the script's arguments.
_BASH_START = """\
[ -f {earlier} ] && . {earlier}
cd() {{
    builtin cd "$@" || return
    if [[ $PWD/ == {root}/* && $PWD/ != {results}/* && -d {copy}${{PWD#{root}}} ]]; then
        builtin cd {copy}"${{PWD#{root}}}"
    fi
}}
_ablate_failed() {{
    [[ $2 != *'$'[@*]* ]] || echo "[\\"failed\\", $1]" >> {journal}
}}
trap '{{ _ablate_failed $? "$BASH_COMMAND"; }} 2>/dev/null' ERR
"""
# Stands first on the PATH under a launcher's name, and runs the next program of that name.
_SHIM = """\
#!/bin/sh
case "$PYTHONPATH" in
    *{site}*) ;;
    *) export PYTHONPATH={site}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
IFS=:
for folder in $PATH; do
    [ "$folder" != {shims} ] && [ -x "$folder/${{0##*/}}" ] && exec "$folder/${{0##*/}}" "$@"
done
exit 127
"""
# The shims stay first, also when a script activates an environment.
_SHIMS_FIRST = """\
_ablate_shims={shims}
trap '{{ [[ $PATH == "$_ablate_shims":* ]] || PATH=$_ablate_shims:$PATH; }} 2>/dev/null' DEBUG
"""


def prepare(workspace: Workspace, env: dict[str, str], *, sets_pythonpath: bool) -> dict[str, str]:
    """Write what a run's shells start with, and return the variables to add to its `env`."""
    run, mirror, path = workspace.tree.parent, workspace.mirror, env.get("PATH", "")
    places: dict[str, object] = {"site": SITE, "shims": run / SHIMS, "journal": run / JOURNAL}
    places |= {"root": mirror.root, "copy": mirror.project, "results": mirror.results}
    quoted = {key: shlex.quote(str(place)) for key, place in places.items()}
    start = _BASH_START.format(earlier=shlex.quote(env.get("BASH_ENV", "")), **quoted)
    added = {"BASH_ENV": str(run / SHIMS / "start")}
    with writing(run / SHIMS):
        (run / SHIMS).mkdir(exist_ok=True)
        if sets_pythonpath:
            programs = (
                each for folder in path.split(os.pathsep) for each in Path(folder).glob("*")
            )
            for name in {each.name for each in programs if _LAUNCHERS.fullmatch(each.name)}:
                (run / SHIMS / name).write_text(_SHIM.format(**quoted))
                (run / SHIMS / name).chmod(0o755)
            start += _SHIMS_FIRST.format(**quoted)
            added["PATH"] = f"{run / SHIMS}{os.pathsep}{path}"
        (run / SHIMS / "start").write_text(start)
    return added
