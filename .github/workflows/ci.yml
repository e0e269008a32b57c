name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  # An advisory can appear while the code stays the same.
  schedule:
  - cron: "17 5 * * 1"

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.name }}
    strategy:
      fail-fast: false
      matrix:
        include:
        - {name: Lint and test, runner: ubuntu-24.04, command: .ci/run}
        - {name: Unit tests on macOS, runner: macos-15, command: make unit}
        # The runner's image has Docker and kind.
        - {name: Pods on kind, runner: ubuntu-24.04, command: make test-node}
        - {name: Audit, runner: ubuntu-24.04, command: make audit}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 40
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: ./.github/actions/setup
    - run: ${{ matrix.command }}
