# The lint and the tests, as an ordinary user. Tests that need root, PyTorch or a cluster are left to .ci/run.
name: pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # the oldest that memslope supports

      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0

      - name: Install Prometheus, for the tests of the alert rules
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends prometheus

      # Ubuntu forbids both by default. The tests attach to jobs that they start, and make user namespaces.
      - name: Allow ptrace and user namespaces
        run: sudo sysctl kernel.yama.ptrace_scope=0 kernel.apparmor_restrict_unprivileged_userns=0

      - run: make lint
      - run: make test
