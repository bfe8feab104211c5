#!/bin/sh
# Usage: sh run.sh NEW_FOLDER
#
# Makes a small repository there, and has team.yaml do task.md in it. The first change lands. The
# second edits the same line, and so conflicts. The third merges cleanly and fails the tests, since
# it uses a name that the first took away. Both go back to their workers, and then land.
#
# It needs RETINUE_MODEL with its key, and the extras claude and codex with their logins or keys.
set -eu
here=$(cd "$(dirname "$0")" && pwd)

mkdir "${1:?name a new folder}"
cp -R "$here/shop/." "$1"
cd "$1"
git init -q -b main
git add -A
git -c user.name=Example -c user.email=example@localhost commit -q -m "Add prices"

retinue run "$here/team.yaml" - <"$here/task.md"

git --no-pager log --graph --oneline
python3 -m unittest
