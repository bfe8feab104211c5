"""`--help` is grouped by what people want to do, and Tab completes in a real shell."""

import os
import subprocess
import sys

from support.dispatching import ask, save
from support.programs import retinue, retinue_json


def test_help_lists_each_command_once_under_what_it_is_for():
    sections = dict(part.split(":\n", 1) for part in retinue("--help").stdout.split("\n\n")[3:])
    assert "  request " in sections["Give work"] and "  approve " in sections["Answer what waits"]
    assert "".join(sections.values()).count("\n  send ") == 1


def completed(line):
    script = f"""eval "$(retinue completion bash)"; COMP_WORDS=({line})
    COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _retinue_completion retinue; echo "${{COMPREPLY[@]}}" """
    env = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    return subprocess.run(
        ["bash", "-c", script], env=env, capture_output=True, text=True
    ).stdout.split()


def test_bash_completes_commands_options_and_ids():
    save()
    ask("sh", "retinue session return --finish done")
    (session,) = retinue_json("list")
    assert completed("retinue appr") == ["approve"]
    assert completed("retinue request --perm") == ["--permission-mode"]
    assert completed(f"retinue inspect {session['id'][:2]}") == [session["id"]]
