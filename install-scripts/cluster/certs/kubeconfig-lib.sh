#!/bin/sh
# Comes before the scripts that edit kubeconfigs. It only defines things.

# with_authorities FILE: copies a kubeconfig, with all that FILE holds as its CA.
with_authorities() { sed "s|certificate-authority-data: .*|certificate-authority-data: $(base64 -w 0 "$1")|"; }

# decoded FIELD: of the kubeconfig on standard input.
decoded() { sed -n "s/^ *$1: //p" | base64 -d; }
