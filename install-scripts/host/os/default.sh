#!/bin/sh
# What kbs asks of a package manager. A family's script replaces these on a host that has its programs.

# Prints the package that owns the path $1.
package_of() { rpm -qf --qf '%{NAME}' "$1"; }

# Prints those of its arguments that are installed. Each is a name, NAME=VERSION, or what a package provides.
installed_among() {
  for package; do
    if rpm -q --quiet --whatprovides "$package" || rpm -q --quiet "$(printf %s "$package" | tr '=' -)"; then printf '%s\n' "$package"; fi
  done
}

# Installs its arguments. It runs each command through when_unlocked, which leaves the output in $work/said.
install_packages() { die "cannot install $*, since the host has no package manager that kbs knows. Install them yourself"; }

# Prints what to do if $work/said shows that a package is held back, or is there only in another version.
held_back() { :; }

# install_version PACKAGE VERSION: also where the package is held back, which it stays.
install_version() { return 1; }

# These two first read the package lists again. Both leave out the packages that are their arguments.
# pending_updates prints a line for each update that there is, and install_updates installs them.
pending_updates() { die "the host has no package manager that kbs knows. Update it yourself, and leave out --patch"; }
install_updates() { pending_updates; }

# Whether the distribution's own tools ask for a reboot, other than by a file in /run.
asks_for_reboot() { return 1; }
