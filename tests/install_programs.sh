#!/bin/sh
# Installs Graphviz and Chromium unless they are there. The argument is the Python of the tests.
set -eu

has() { command -v "$1" >/dev/null; }
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

install() {
  if has apt-get; then
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
  elif has dnf; then
    as_root dnf install -y "$@"
  elif has brew; then
    brew install "$@"
  else
    echo "Install $* with your package manager, and run this again." >&2
    exit 1
  fi
}

has dot || install graphviz

if ! has chromium && ! has chromium-browser && ! has google-chrome; then
  # Elsewhere the package is missing, or is a snap that cannot read the tests' temporary files.
  if grep -qs '^ID=debian' /etc/os-release; then
    install chromium fonts-dejavu-core
  else
    "$1" -m playwright install --with-deps chromium
  fi
fi
