#!/usr/bin/env bash
# run.sh COMMAND...: runs the end-to-end tests' command with a cluster to test on. It never uses the current context.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ -n ${E2E_CONTEXT:-} ]]; then
  : "${E2E_IMAGE:?name a memslope image that the cluster can pull, as REPOSITORY:TAG}"
  exec "$@"
fi

cluster=tests/e2e/cluster.sh
export E2E_CONTEXT=lab E2E_THROWAWAY=1 E2E_IMAGE=localhost/memslope:e2e
export E2E_PYTHON_IMAGE=localhost/python:lab
export E2E_PROMETHEUS_IMAGE=localhost/monitoring:lab E2E_ALERTMANAGER_IMAGE=localhost/monitoring:lab
$cluster install
$cluster up
trap '$cluster down' EXIT
$cluster images
$cluster build "$E2E_IMAGE" --quiet .
$cluster exec "$@"
