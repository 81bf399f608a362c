#!/bin/sh
# Prints each of $paths that is not there, and the place that its links lead to.
print_if_lacking() { [ -e "$1" ] || printf '%s\t%s\n' "$1" "$(readlink -m -- "$1")"; }
each print_if_lacking "$paths"
