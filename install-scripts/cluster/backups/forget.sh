#!/bin/sh
# The backup from before a restore's first try now ages like the others.
record_drop saved-first
