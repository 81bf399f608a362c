#!/bin/sh
# Notes $accounts where no restore reaches.
note_account() { record_add revoked "$1"; }
each note_account "$accounts"
