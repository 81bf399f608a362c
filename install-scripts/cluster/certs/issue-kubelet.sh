#!/bin/sh
# Prints a kubeconfig for the kubelet of $node.
write_config "$config" config
kubeadm kubeconfig user --config "$work/config" --org system:nodes --client-name "system:node:$node"
