# packaging/build makes the tree, and nothing in it is to be changed.
%global __os_install_post %{nil}
%global _build_id_links none
%global debug_package %{nil}

Name: kbs
Version: %{version}
Release: 1
Summary: Builds and looks after kubeadm clusters over SSH
License: Apache-2.0
Requires: /usr/bin/ssh

%description
kbs turns Linux hosts that you can reach over SSH into a standard kubeadm cluster, and looks after it.

%install
cp -a %{tree}/. %{buildroot}

%files
/usr/bin/kbs
/usr/share/man/man1/kbs.1.gz
/usr/share/bash-completion/completions/kbs
/usr/share/fish/vendor_completions.d/kbs.fish
/usr/share/zsh/site-functions/_kbs
%license /usr/share/doc/kbs/copyright
