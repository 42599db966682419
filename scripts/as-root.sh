#!/bin/bash
# Runs tests or benchmarks as root, which their namespaces need, with the caller's environment.
set -eu
[ "$(id -u)" != 0 ] || exec "$@"
echo "The test cluster is made of namespaces, so this runs through sudo: $*" >&2
# Root should leave no files of its own in the checkout.
exec sudo --preserve-env env PATH="$PATH" HOME="$HOME" PYTHONDONTWRITEBYTECODE=1 \
    HYPOTHESIS_STORAGE_DIRECTORY=/var/tmp/nvm-test-hypothesis \
    PYTEST_ADDOPTS="-p no:cacheprovider ${PYTEST_ADDOPTS:-}" "$@"
