#!/bin/sh
# Erases each line of $paths.
erase() { rm -rf --one-file-system -- "$1"; }
each erase "$paths"
