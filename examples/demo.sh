#!/usr/bin/env bash
# The main job on real input, from C and from the command, in a cache of its own.
# Usage: demo.sh BUILD_DIRECTORY
set -euo pipefail
build=$(cd "${1:?usage: demo.sh BUILD_DIRECTORY}" && pwd)
cd "$(dirname "$0")/../tests/samples"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset "${!PLANKEY_@}"
export PLANKEY_CACHE=$work/cache PATH=$build:$build/examples:$PATH

step() { printf '\n== %s\n' "$1"; }
expect() { [[ $1 == "$2" ]] || { echo "demo: expected \"$2\" and got \"$1\"" >&2 && exit 1; }; }
show() { echo "\$ $*" && "$@"; }

step "A C planner: four processes start at once on the Criteo tables and 8 x 80 GiB"
for i in 1 2 3 4; do greedy_planner 80 >"$work/first.$i" & done
wait
cat "$work"/first.*
expect "$(awk '{print $NF}' "$work"/first.* | sort | xargs)" "hit hit hit planned"
plan=$(awk '{print $4}' "$work"/first.* | sort -u)

step "A restart, with the options shuffled and 14 MB less DDR"
greedy_planner 80 14 7 | tee "$work/restart"
expect "$(awk '{print $4, $NF}' "$work/restart")" "$plan hit"

step "The same job on 141 GiB devices"
greedy_planner 141 | tee "$work/larger"
expect "$(awk '{print $NF}' "$work/larger")" planned

step "The command, on contexts written out from TorchRec"
show plankey put criteo-8x80g.context.json criteo-8x80g.plan.json
show plankey explain criteo-8x80g-restart.context.json
plankey get criteo-8x80g-restart.context.json | cmp - criteo-8x80g.plan.json
status=0
show plankey explain criteo-8x141g.context.json || status=$?
expect $status 1
show plankey ls
