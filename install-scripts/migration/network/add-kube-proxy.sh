#!/bin/sh
write_config "$config" config
run_kubeadm init phase addon kube-proxy --config "$work/config"
