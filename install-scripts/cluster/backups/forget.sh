#!/bin/sh
# The backup from before a command's first try now ages like the others.
record_drop saved-first
