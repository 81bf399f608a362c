#!/bin/sh
# Drops $mark from what the record says of a move, or all of it.
record_drop readdress "$mark"
