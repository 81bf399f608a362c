#!/bin/sh
# Gives this node the authorities in $ca. With $kubeconfig, its kubelet starts again with that login, which it renews
# by itself from then on, and with $new_serving it also gets another serving certificate.
FOLDER=/var/lib/kubelet/pki
CURRENT=$FOLDER/kubelet-client-current.pem
CONF=/etc/kubernetes/kubelet.conf
make_work
printf %s "$ca" >"$work/ca"
trust() { [ -f "$MANIFESTS/kube-apiserver.yaml" ] || put 644 "$PKI/ca.crt" <"$work/ca"; }
log_in() {
  noted_ca=$(record_get cluster-ca)
  [ -z "$noted_ca" ] || record_set cluster-ca "$cluster_ca"

  for field in client-certificate-data client-key-data; do printf %s "$kubeconfig" | decoded $field; done >"$work/pem"
  server=$(last_value '^ *server: ' $CONF)
  printf %s "$kubeconfig" | with_authorities "$work/ca" |
    sed -E "s|server: .*|server: ${server:-$endpoint}|; s#(client-certificate|client-key)-data: .*#\1: $CURRENT#" >"$work/conf"
  pem=$FOLDER/kubelet-client-$(date -u +%Y-%m-%d-%H-%M-%S).pem
  put 600 "$pem" <"$work/pem"
  ln -sfn "$pem" $CURRENT.new
  mv -T $CURRENT.new $CURRENT
  put 600 $CONF <"$work/conf"
  for file in "$FOLDER"/kubelet-client-[0-9]*.pem /etc/kubernetes/bootstrap-kubelet.conf; do
    [ "$file" = "$pem" ] || rm -f "$file"
  done
  [ -z "$new_serving" ] || rm -f $FOLDER/kubelet.crt $FOLDER/kubelet.key $FOLDER/kubelet-server-*.pem
  sync $FOLDER /etc/kubernetes
  # Last, since it is what shows that a node needs all this.
  trust
  restart_kubelet
}
if [ -n "$kubeconfig" ]; then log_in; else trust; fi
