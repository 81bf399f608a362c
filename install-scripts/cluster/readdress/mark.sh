#!/bin/sh
# Notes $marks of a move that begins.
mark() { record_add readdress "$1"; }
each mark "$marks"
