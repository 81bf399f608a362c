#!/bin/sh
# Ends the access of those of $accounts that the cluster has. The API server remembers a token, so bindings go first.
present=$(kube get serviceaccounts -n kbs-users -o 'jsonpath={.items[*].metadata.name}')
for account in $present; do
  case $NL$accounts$NL in *"$NL$account$NL"*) ;; *) continue ;; esac
  kube delete clusterrolebindings,rolebindings --all-namespaces --field-selector "metadata.name=kbs:$account"
  kube delete serviceaccount -n kbs-users --ignore-not-found -- "$account"
  note "$account stays revoked"
done
