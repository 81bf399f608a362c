#!/bin/sh
record_set "$key" "$value"
